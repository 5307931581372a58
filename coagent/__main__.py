import gc

from coagent.cli import main


def run() -> None:
    gc.freeze()  # or the collections at exit walk every module, which is a tenth of a command's time
    main(prog_name="coagent")


if __name__ == "__main__":
    run()
