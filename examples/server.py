"""A whole robot server, in the terms of docs/protocol.md: python server.py [PORT]

Its arm is a point and its camera draws that point. To serve yours, change `follow` and `look`, and stop on force.
"""

import contextlib
import json
import math
import sys
import time

import numpy as np
import zmq

REACH_M, LOW_M, HIGH_M, STEP_M, JOG_M, SPEED_M_S, TICK_S, LIFETIME_S = 0.16, 0.004, 0.05, 0.025, 0.01, 0.25, 0.01, 0.2
RIG = {"driver": "example", "workspace": dict.fromkeys(["x_m", "y_m"], (-REACH_M, REACH_M))}
RIG["tool"] = {"push_height_m": LOW_M, "travel_height_m": HIGH_M}
CAN = {"lift": True, "joints": False, "contact": False, "simulated": False}
ORDERS = {"move": ["dx_m", "dy_m"], "travel": ["x_m", "y_m"], "jog": ["dx_m", "dy_m", "dz_m"], "reset": []}


class Server:
    def __init__(self, port: int) -> None:
        self.socket = zmq.Context.instance().socket(zmq.ROUTER)
        self.socket.maxmsgsize, self.socket.linger, self.socket.router_mandatory = 2**25, 0, 1
        self.socket.bind(f"tcp://127.0.0.1:{port}")
        self.tip, self.path, self.until_s = np.array([-0.1, 0.0, HIGH_M]), [], 0.0
        self.state = {"v": 1, "server": str(time.time_ns()), "real_time": True, "outcome": "done", "fault": None}
        self.holder, self.holder_peer, self.newest, self.waiting, self.calibration = None, b"", {}, {}, b""

    def follow(self, setpoint: np.ndarray) -> None:
        self.tip = setpoint

    def look(self) -> tuple[dict, bytes]:
        frame, now_s = np.full((64, 64, 3), 200, np.uint8), time.monotonic()
        frame[np.hypot(*(np.indices((64, 64)).T - 32 - 150 * self.tip[:2]).T) < 4] = 0
        arm = {"tip_table": self.tip.tolist(), "quaternion_table": [1, 0, 0, 0], "joints_rad": []}
        image = {"encoding": "rgb8", "width_px": 64, "height_px": 64}
        return {"image": image, "arm": arm, "contact": False, "frame_time_s": now_s, "arm_time_s": now_s}, frame.data

    def reply(self, peer: bytes, ask: dict, keys: dict, *payload: bytes) -> bool:
        lease = {None: "free", ask.get("client", ""): "yours"}.get(self.holder, "taken")
        header = self.state | dict.fromkeys(["time_s", "clock_s"], time.monotonic()) | {"id": ask["id"], "lease": lease}
        with contextlib.suppress(zmq.ZMQError):
            self.socket.send_multipart([peer, json.dumps(header | keys).encode(), *payload], zmq.NOBLOCK)
            return True
        return False

    def halt(self) -> None:
        if self.path:
            self.path, self.state["outcome"] = [], "stopped"

    def start(self, ask: dict) -> dict:
        """The envelope: bound a command, and lay out its setpoints."""
        wanted, tip = np.array([ask[key] for key in ORDERS[ask["op"]]], float), self.tip
        if ask["op"] == "travel":
            sent = wanted.clip(-REACH_M, REACH_M)
            corners = [[*tip[:2], HIGH_M], [*sent, HIGH_M], [*sent, LOW_M if ask["lower"] else HIGH_M]]
        else:
            limit_m = STEP_M if ask["op"] == "move" else JOG_M
            step = np.append(wanted, 0)[:3] * limit_m / max(math.hypot(*wanted), limit_m)
            corners = [(tip + step).clip([-REACH_M, -REACH_M, LOW_M], [REACH_M, REACH_M, HIGH_M])]
            sent = (corners[0] - tip)[: len(wanted)]
        legs, step_m = zip([tip, *corners], corners, strict=False), TICK_S * (0.02 if len(sent) == 3 else SPEED_M_S)
        self.path = [p for a, b in legs for p in np.linspace(a, b, int(math.dist(a, b) / step_m) + 2)[1:]]
        self.state["outcome"], keys = "moving", dict(zip(ORDERS[ask["op"]], sent.tolist(), strict=True))
        keys |= {"lower": ask["lower"]} if ask["op"] == "travel" else {}
        return {"sent": keys, "clamped": math.dist(sent, wanted) > 1e-4}

    def handle(self, peer: bytes, ask: dict, payload: list[bytes]) -> tuple | str | None:
        """Return a reply's keys and frames, or the kind of an error, or None to answer later."""
        op, client, left_s = ask["op"], ask["client"], (ask.get("expires_s") or 0) - time.monotonic()
        if ask["v"] != 1 or not all(abs(ask[key]) < 1e6 for key in ORDERS.get(op, [])):
            return "malformed"
        is_late, is_foreign = ask["id"] <= self.newest.get(client, 0), self.holder not in (None, client)
        if op in (*ORDERS, "stop", "release"):
            self.newest[client] = max(ask["id"], self.newest.get(client, 0))
        if op in ORDERS and (is_late or not 0 < left_s <= LIFETIME_S):
            return "superseded" if is_late else "expired"
        if op in ("move", "travel", "jog", "wait", "observe", "put_calibration"):
            if is_foreign and self.reply(self.holder_peer, {"id": 0}, {}):  # Its connection is still there.
                return "busy"
            if self.state["fault"]:
                return "fault"
            if op in ORDERS:
                self.holder, self.holder_peer = client, peer
        if client == self.holder and op != "watch" and 0 < left_s <= LIFETIME_S:
            self.until_s = max(self.until_s, ask["expires_s"])
        match op:
            case "hello":
                return ({"rig": RIG, "capabilities": CAN, "unready": None},)
            case "move" | "travel" | "jog":
                return (self.start(ask),)
            case "wait" | "observe":
                patience_s = ask.get("timeout_s") if ask.get("settled", True) else 1 / 30
                due_s = math.inf if patience_s is None else time.monotonic() + patience_s
                self.waiting[client, ask["id"]] = peer, ask, due_s
                return None
            case "watch":
                return self.look()
            case "stop":
                self.halt()
                self.state["fault"] = "Stopped." if is_foreign or ask.get("latch") else self.state["fault"]
            case "reset" if self.state["fault"]:
                self.state["fault"] = self.holder = None
            case "release" if client == self.holder:
                self.halt()
                self.holder = None
            case "get_calibration" | "put_calibration":
                self.calibration = payload[0] if op == "put_calibration" else self.calibration
                return {}, self.calibration
            case _ if op not in ("status", "reset", "release"):
                return "malformed"
        return ({"pending": (client, ask.get("awaiting")) in self.waiting},)

    def run(self) -> None:
        tick_s = 0.0
        while True:
            if self.socket.poll(1000 * TICK_S if self.path or self.waiting else None):
                (peer, header, *payload), ask = self.socket.recv_multipart(), {"id": 0}
                try:
                    parsed = json.loads(header[:4096])
                    ask = parsed | {"id": int(parsed["id"]), "client": str(parsed["client"])}
                    answer = self.handle(peer, ask, payload)
                except ValueError, TypeError, LookupError, OverflowError, RecursionError:
                    answer = "malformed"
                if isinstance(answer, str):
                    self.reply(peer, ask, {"error": {"kind": answer, "message": f"Refused: {answer}."}})
                elif answer:
                    self.reply(peer, ask, *answer)
            if time.monotonic() > self.until_s:  # The watchdog.
                self.halt()
            if self.path and time.monotonic() >= tick_s:  # A late tick is never made up.
                self.follow(self.path.pop(0))
                self.state["outcome"], tick_s = "moving" if self.path else "done", time.monotonic() + TICK_S
            for key, (peer, ask, due_s) in list(self.waiting.items()):
                if not self.path or time.monotonic() >= due_s:
                    self.reply(peer, ask, *(self.look() if ask["op"] == "observe" else [{}]))
                    del self.waiting[key]


if __name__ == "__main__":
    server = Server(int(sys.argv[1]) if len(sys.argv) > 1 else 7447)
    print(server.socket.last_endpoint.decode(), flush=True)
    server.run()
