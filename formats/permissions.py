"""Handing a file's owner, mode, ACL and other extended attributes on to its successor."""

import contextlib
import os
import stat

ACL = "system.posix_acl_access"
# These vouch for the old content, so they must not pass to the new.
TIED_TO_CONTENT = ("security.capability", "security.ima", "security.evm")


def _attribute_names(file: str | int) -> list[str]:
    try:
        return os.listxattr(file)
    except OSError:  # the file system has none
        return []


def inherit(successor: int, path: str) -> None:
    """Give the open file what the one at `path` has, as far as this user may."""
    old, names = os.stat(path), _attribute_names(path)
    for name in names:
        if name != ACL and name not in TIED_TO_CONTENT:
            with contextlib.suppress(OSError):  # some take privileges
                os.setxattr(successor, name, os.getxattr(path, name))
    for owner in (-1, old.st_uid):  # only root may give a file away
        with contextlib.suppress(OSError):
            os.fchown(successor, owner, old.st_gid)

    # A failure with the ACL is an error, since the mode alone would let other people in.
    if ACL in names:
        os.setxattr(successor, ACL, os.getxattr(path, ACL))
    elif ACL in _attribute_names(successor):  # from the folder's default
        os.removexattr(successor, ACL)
    with contextlib.suppress(OSError):  # some file systems have no permissions
        os.fchmod(successor, stat.S_IMODE(old.st_mode))
