"""Who may use the server, and which data folder belongs to it. Secrets are kept as digests."""

from sqlalchemy import Double, ForeignKey, Integer, Text

from probeboard.store.schema.base import entity, required

tokens = entity(
    "tokens",
    required("name", Text, unique=True),
    required("scope", Text),
    required("digest", Text, unique=True),
    required("created_at", Double),
)
sessions = entity(
    "sessions",
    required("token_id", Integer, ForeignKey("tokens.id", ondelete="CASCADE")),
    required("digest", Text, unique=True),
    required("expires_at", Double),
)
installation = entity("installation", required("name", Text))  # one row; see `store.files`
