class HttpError(Exception):
    """An error response: an item in a script, or raised by the validator."""

    def __init__(self, status, type, message, headers=None):
        super().__init__(message)
        self.status = status
        self.type = type
        self.message = message
        self.headers = headers or {}

    @property
    def body(self):
        return {"type": "error", "error": {"type": self.type, "message": self.message}}


def invalid(message):
    return HttpError(400, "invalid_request_error", message)


def require(condition, message):
    if not condition:
        raise invalid(message)


def require_only(fields, allowed, where):
    for name in fields:
        require(name in allowed, f"{where}{name}: Extra inputs are not permitted")
