import sys

try:
    from primfuse.conformance.command import main
except ModuleNotFoundError as error:
    sys.exit(f"The checker needs {error.name}. Install it with: pip install 'primfuse[conformance]'")

sys.exit(main())
