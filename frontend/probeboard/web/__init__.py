"""The dashboard: thin pages whose scripts draw what the REST API serves."""
