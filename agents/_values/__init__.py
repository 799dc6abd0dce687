"""The true values of any policy, and a learner's errors against them."""
