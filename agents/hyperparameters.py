import copy
S={"ppo":dict(n_envs=16,n_steps=32,batch_size=128,n_epochs=6,gamma=0.9,gae_lambda=0.8,learning_rate="lin_2e-3",ent_coef=0.01),
"dqn":dict(n_envs=16,batch_size=128,gamma=0.9,learning_rate="lin_2e-3",buffer_size=50000,learning_starts=1000,train_freq=1,gradient_steps=1,target_update_interval=500,exploration_fraction=0.3,exploration_final_eps=0.05),
"a2c":dict(n_envs=16,n_steps=4,gamma=0.9,learning_rate="lin_3e-3",ent_coef=0.01,normalize_advantage=True)}
def settings_for(a,space):
    s=copy.deepcopy(S[a.replace("maskable-","")]); d=hasattr(space,"spaces")
    s.update(n_timesteps=100000,policy="MultiInputPolicy" if d else "MlpPolicy",normalize=dict(norm_obs=True,norm_reward=a!="dqn"))
    if d and len(space["region"].shape)==3: s["policy_kwargs"]=dict(normalize_images=False)
    return s
