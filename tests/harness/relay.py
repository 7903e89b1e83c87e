"""A TCP relay whose connections can be cut, as a network drop would."""

import contextlib
import socket
import threading

from harness.process import HOST, free_port


class Relay:
    def __init__(self, target_port: int) -> None:
        self.target_port, self.port = target_port, free_port()
        self._listener = socket.create_server((HOST, self.port))
        self._connections: list[socket.socket] = []
        threading.Thread(target=self._accept, daemon=True).start()

    def cut(self) -> None:
        while self._connections:
            with self._connections.pop() as connection, contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        self._connections.append(self._listener)
        self.cut()

    def _accept(self) -> None:
        with contextlib.suppress(OSError):
            while True:
                ends = [self._listener.accept()[0], socket.create_connection((HOST, self.target_port))]
                self._connections += ends
                for direction in (ends, ends[::-1]):
                    threading.Thread(target=_pump, args=direction, daemon=True).start()


def _pump(source: socket.socket, target: socket.socket) -> None:
    with contextlib.suppress(OSError):
        while data := source.recv(1 << 16):
            target.sendall(data)
        target.shutdown(socket.SHUT_WR)
