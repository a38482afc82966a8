"""One Feetech STS3215: its registers, and a geared motor under proportional control.

The motor's constants are those that Rhoban's BAM project identified on the 7.4 V servo. The D and I gains are stored
and ignored.
"""

import math

MODEL, ID, LOW, HIGH, MAX_TORQUE, PHASE, P_GAIN, OFFSET, MODE = 3, 5, 9, 11, 16, 18, 21, 31, 33
TORQUE, GOAL, TOP_SPEED, TORQUE_LIMIT, POSITION, SPEED, LOAD = 40, 42, 46, 48, 56, 58, 60
VOLTAGE, TEMPERATURE, STATUS, MOVING = 62, 63, 65, 66
BAD_VOLTAGE, OVERHEATED, OVERLOADED = 1, 4, 32
RECENTRE = 128

TICKS_PER_RAD = 4096 / (2 * math.pi)
DUTY_PER_RAD_AND_GAIN = 0.166
N_M_PER_VOLT, VOLT_S_PER_RAD, VISCOUS_N_M_S = 0.475, 1.178, 0.06
STALL_N_M_PER_VOLT = 1.6 / 7.4
TWELVE_VOLT_S_PER_RAD = 2.4
"""On a supply above 9 V it is the 12 V servo, whose motor turns no faster for that."""
INERTIA_KG_M2 = 0.033
"""The rotor's as the gears multiply it, and a little for the link."""
FRICTION_N_M, FRICTION_SHARE = 0.05, 0.3
FASTEST_TICKS_S = 3400
OVERLOAD_DUTY, OVERLOAD_S = 0.8, 2.0
CUT_OUT_C = 70


class Servo:
    """As LeRobot leaves one: calibrated, with half the factory's gain. `angle_rad` is the joint's."""

    def __init__(self, number: int, offset: int, low: int, high: int) -> None:
        self.memory = bytearray(256)
        self.memory[:2], self.memory[ID], self.memory[P_GAIN : P_GAIN + 2] = (3, 10), number, (16, 32)
        for address, value in ((MODEL, 777), (LOW, low), (HIGH, high), (MAX_TORQUE, 1000), (TORQUE_LIMIT, 1000)):
            self.put(address, value)
        self.put(OFFSET, offset, 11)
        self._zero_ticks = offset + (low + high) / 2
        self.angle_rad = self.speed_rad_s = self._duty = self._aim_ticks = self._overload_s = 0.0
        self.mend(offset)

    @property
    def ticks(self) -> float:
        """What the encoder says, less the homing offset."""
        return (self._zero_ticks + self.angle_rad * TICKS_PER_RAD - self.get(OFFSET, 11)) % 4096

    @property
    def is_busy(self) -> bool:
        return self.speed_rad_s != 0 or (self.memory[TORQUE] == 1 and self._aim_ticks != self._goal_ticks)

    def get(self, address: int, sign_bit: int = 16) -> int:
        word = self.memory[address] + 256 * self.memory[address + 1]
        return word if word < 2**sign_bit else 2**sign_bit - word

    def put(self, address: int, value: float, sign_bit: int = 16) -> None:
        self.memory[address : address + 2] = (abs(round(value)) + (round(value) < 0) * 2**sign_bit).to_bytes(
            2, "little"
        )

    def read(self, address: int, count: int) -> bytes:
        self.put(POSITION, int(self.ticks) + self.misread_ticks, 15)
        self.put(SPEED, 50 * round(self.speed_rad_s * TICKS_PER_RAD / 50), 15)
        self.put(LOAD, -1000 * self._duty, 10)
        self.memory[VOLTAGE], self.memory[TEMPERATURE] = round(10 * self.volts), round(self.celsius)
        self.memory[MOVING] = self.speed_rad_s != 0
        return bytes(self.memory[address : address + count])

    def write(self, address: int, data: bytes) -> None:
        was_limp = self.memory[TORQUE] != 1
        for at, value in enumerate(data, address):
            if ID <= at < POSITION:
                self.memory[at] = value
        if self.memory[TORQUE] == RECENTRE:
            self.put(OFFSET, (self.get(OFFSET, 11) + round(self.ticks)) % 4096 - 2048, 11)
            self.memory[TORQUE] = 0
        if was_limp:
            self._aim_ticks = self.ticks

    def place(self, angle_rad: float, load_n_m: float) -> None:
        """Put the joint somewhere by hand, with a goal that holds it there against its load."""
        self.angle_rad, self.speed_rad_s = angle_rad, 0.0
        n_m_per_rad = self._n_m_per_duty * DUTY_PER_RAD_AND_GAIN * max(self.memory[P_GAIN], 1)
        self.put(GOAL, self.ticks - load_n_m / n_m_per_rad * TICKS_PER_RAD, 15)
        self._aim_ticks = self._goal_ticks

    def mend(self, offset: int) -> None:
        self.volts, self.celsius, self.strength = 7.4, 35.0, 1.0
        self.is_jammed, self.misread_ticks, self._overload_s = False, 0, 0.0
        self.rehome(offset)

    def rehome(self, offset: int) -> None:
        """Change the homing offset, and the goal with it, so that the joint stays where it is."""
        shift = self.get(OFFSET, 11) - offset
        self.put(OFFSET, offset, 11)
        self.put(GOAL, self.get(GOAL, 15) + shift, 15)
        self._aim_ticks += shift

    def restart(self) -> None:
        """As when the power comes on: limp, with a goal of zero."""
        self.memory[TORQUE:POSITION], self.memory[STATUS] = bytes(POSITION - TORQUE), 0
        self.put(TORQUE_LIMIT, self.get(MAX_TORQUE))

    def run(self, load_n_m: float, duration_s: float) -> None:
        if self.celsius > CUT_OUT_C:
            self.memory[TORQUE] = 0
        status = OVERHEATED * (self.celsius > CUT_OUT_C) | BAD_VOLTAGE * (not 4 <= self.volts <= 14)
        self.memory[STATUS] = status | OVERLOADED * (self._overload_s > OVERLOAD_S)
        self._duty = self._control(duration_s) if self.memory[TORQUE] == 1 else 0.0
        stall_n_m = STALL_N_M_PER_VOLT * self.volts
        back_volts = (TWELVE_VOLT_S_PER_RAD if self.volts > 9 else VOLT_S_PER_RAD) * self.speed_rad_s
        motor_n_m = _within(self._n_m_per_duty * (self._duty - back_volts / self.volts), stall_n_m)
        self._overload_s = (self._overload_s + duration_s) * (abs(self._duty) > OVERLOAD_DUTY)
        momentum = INERTIA_KG_M2 * self.speed_rad_s + (motor_n_m + load_n_m) * duration_s
        momentum -= _within(momentum, (FRICTION_N_M + FRICTION_SHARE * abs(load_n_m)) * duration_s)
        self.speed_rad_s = 0.0 if self.is_jammed else momentum / (INERTIA_KG_M2 + VISCOUS_N_M_S * duration_s)
        self.angle_rad += self.speed_rad_s * duration_s

    @property
    def _n_m_per_duty(self) -> float:
        return N_M_PER_VOLT * self.volts * self.strength

    @property
    def _goal_ticks(self) -> int:
        return min(max(self.get(GOAL, 15), self.get(LOW)), self.get(HIGH))

    def _control(self, duration_s: float) -> float:
        left_ticks, stride_ticks = self._goal_ticks - self._aim_ticks, self.get(TOP_SPEED, 15) or FASTEST_TICKS_S
        self._aim_ticks = self._goal_ticks - (left_ticks - _within(left_ticks, abs(stride_ticks) * duration_s))
        duty = (self._aim_ticks - int(self.ticks)) / TICKS_PER_RAD * DUTY_PER_RAD_AND_GAIN * self.memory[P_GAIN]
        return _within(duty, min(self.get(TORQUE_LIMIT), 1000) / 1000)


def _within(value: float, limit: float) -> float:
    return max(-limit, min(value, limit))
