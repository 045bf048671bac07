"""Compiled code is never stale."""

from survforest_cli.kernels.runtime.jit import kernel


def test_kernels_with_one_name_or_new_code_get_their_own_cache_files(tmp_path):
    def compiled(file, answer):
        (tmp_path / file).write_text(source := f"def same():\n    return {answer}\n")
        exec(compile(source, tmp_path / file, "exec"), space := {"__name__": __name__})
        return kernel(space["same"])()

    assert [compiled("a.py", 1), compiled("b.py", 2), compiled("a.py", 3)] == [1, 2, 3]
