"""The `primfuse` command. It is written in Rust, and does not import PyTorch."""

import sys

from primfuse import _native


def main() -> int:
    return _native.main(sys.argv[1:])


if __name__ == "__main__":
    sys.exit(main())
