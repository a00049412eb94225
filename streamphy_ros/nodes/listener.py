"""A node that keeps a mission up to date from its topics."""

from rclpy.clock import JumpThreshold
from rclpy.duration import Duration

from ..arrays import Array
from ..mission import Mission
from .base import StreamphyNode
from .inbox import Inbox


class Listener:
    def __init__(self, node: StreamphyNode) -> None:
        self.node, self.mission = node, Mission(node.config)
        self.inbox, self.restart = Inbox(node, self.mission.intake), False
        if node.simulated:  # a bag that loops; a wall clock that is set back costs no map
            backwards = JumpThreshold(min_forward=None, min_backward=Duration(seconds=-0.5))
            self._jumps = node.get_clock().create_jump_callback(
                backwards, post_callback=self._on_jump
            )

    def _on_jump(self, _: object) -> None:
        self.inbox.clear()
        self.restart = True

    def collect(self) -> tuple[Array, float | None]:
        """New rows, and when the first message behind them arrived."""
        if self.restart:
            self.restart = False
            self.mission.reset()
        arrival = self.inbox.deliver()
        self.mission.intake.rejected["flood"] = sum(list(self.inbox.dropped.values()))
        return self.mission.intake.drain(self.node.now()), arrival
