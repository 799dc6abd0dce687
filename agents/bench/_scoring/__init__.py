"""From the table of episodes to scores, and to the tables that show them."""
