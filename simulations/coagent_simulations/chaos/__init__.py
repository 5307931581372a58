"""Real chaos: worker processes and servers on this machine, and signals and cut links for them."""
