"""With --tiny: the tool's side of a job in miniature.

`environments/startup/miniature` does the shrinking, inside the job's processes.
"""

# How the message of a skip starts, if the job could not be shrunk.
CANNOT = "the job cannot run in miniature"
