from coagent.cli import main

main(prog_name="coagent")
