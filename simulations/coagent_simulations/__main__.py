from coagent_simulations.cli import main

main()
