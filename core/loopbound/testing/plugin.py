"""The pytest plugin under the name that an installation of an earlier version has recorded for it."""

from pytest_loopbound import provider, pytest_addoption, pytest_configure

__all__ = ["provider", "pytest_addoption", "pytest_configure"]
