"""The dashboard: thin pages whose scripts draw what the REST API serves."""

from probeboard.web.app import create_app

__all__ = ["create_app"]
