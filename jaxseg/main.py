"""The `jaxseg` command."""

import logging
import sys
from collections.abc import Sequence

from jaxseg import cli
from jaxseg.errors import UserError


def main(argv: Sequence[str] | None = None) -> int:
    handler = logging.StreamHandler()
    logger = logging.getLogger("jaxseg")
    logger.handlers, logger.propagate = [handler], False
    logger.setLevel(logging.INFO)
    try:
        return cli.run(list(sys.argv[1:] if argv is None else argv))
    except (UserError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130


if __name__ == "__main__":
    sys.exit(main())
