from _klcontrol_packages import PACKAGES, check_not_hidden
from comparisons.cli import main

if __name__ == "__main__":
    check_not_hidden(*PACKAGES)  # python -m puts the working folder first
    main()
