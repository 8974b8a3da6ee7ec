from commands import command, digits, project, scratch_folder, tensor  # noqa: F401
