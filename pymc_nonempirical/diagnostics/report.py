from types import SimpleNamespace


def diagnose(idata):
    return SimpleNamespace(problems=[])
