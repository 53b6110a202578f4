"""What a verb tells its user when it cannot go on."""


class Refusal(Exception):
    pass
