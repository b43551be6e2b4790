"""Users' text, made safe to show."""


def one_line(text: object) -> str:
    """Text with its control characters spelt out, so that it forges no line or terminal code."""
    shown = str(text)
    if shown.isprintable():
        return shown
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in shown)
