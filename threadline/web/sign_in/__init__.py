"""Finding out who a request comes from: by the shared token, or by OpenID Connect."""
