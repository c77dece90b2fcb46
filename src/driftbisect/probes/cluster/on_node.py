"""The program of a Slurm job: calls the function in a job's folder, and leaves its result there."""

import pickle
import sys
from pathlib import Path

from driftbisect.util import files
from driftbisect.util.errors import Error, MachineError

FUNCTION, RESULT = "function.pickle", "result.pickle"


def main(folder: Path) -> None:
    (folder / RESULT).unlink(missing_ok=True)  # that of a run before the job was requeued
    function = pickle.loads((folder / FUNCTION).read_bytes())
    try:
        result = function()
    except (MachineError, OSError) as error:
        result = MachineError(str(error))
    except Error as error:
        result = error
    files.write_atomically(folder / RESULT, pickle.dumps(result))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
