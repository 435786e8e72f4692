"""What a launch says about autostop on a cloud whose nodes stop unless the server has chosen deletion."""

from anysky.spec.resources import Autostop


def power_off_note(autostop: Autostop, disk_charge: str) -> str:
    note = (
        f"If the server is off when the jobs end, the nodes stop ({disk_charge}). Once it is back, "
        "it starts the head for a moment to fetch their results and logs"
    )
    if not autostop.down:
        return f"{note}."
    return f"{note}, and then deletes the cluster. If your login has expired, that waits until you renew it."
