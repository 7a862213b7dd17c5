"""A stand-in for libamdhip64, under the real hip-python and beside the real hiprtc.

It keeps the rules of HIP's documentation and source, and is strict where HIP would crash or
corrupt memory. Work waits on its stream until something synchronises, so a missing wait shows.
"""

import collections
import ctypes
import functools
import itertools
import struct
import threading
import traceback
from ctypes import c_float, c_int, c_uint, c_uint64
from dataclasses import dataclass, field

from rocm.bindings.hip import hipError_t

from . import shim
from .kernels import Kernels
from .memory import CAPACITY, Memory, Refused, require

DEVICES = {
    # name, gcnArchName, wave size, compute units, L2 bytes
    "gfx942": ("Stand-in MI300X", "gfx942:sramecc+:xnack-", 64, 3, 4 << 20),
    "gfx1100": ("Stand-in RX 7900", "gfx1100", 32, 2, 6 << 20),
}
ARCHS = tuple(DEVICES)
ROCM_6_1_0, ROCM_6_1_2, ROCM_6_3_3 = 60140091, 60140093, 60342134
GLOBAL, RELAXED = 0, 2
_MEMCPY_DEFAULT = 4
_COHERENT = 0x40000000


@dataclass
class Graph:
    identity: int
    mode: int
    work: list = field(default_factory=list)
    valid: bool = True
    owned: list = field(default_factory=list)


@dataclass
class Instance:
    work: tuple
    owned: tuple


@dataclass
class UserObject:
    destroy: object
    references: int

    def count(self, change):
        self.references += change
        if not self.references:
            self.destroy()


@dataclass
class Stream:
    device: int
    queue: collections.deque = field(default_factory=collections.deque)
    capture: Graph | None = None


@dataclass
class Event:
    time: float | None = None


class _Thread(threading.local):
    device = 0
    capture_mode = GLOBAL
    last_error = 0


def _count(user_objects, change):
    for each in user_objects:
        each.count(change)


def _put(address, value, kind=c_uint64):
    kind.from_address(address).value = value


class StandIn:
    launch_ms = 0.01
    """What each kernel takes, by the events' clock."""

    def __init__(self, folder, archs=ARCHS):
        self.devices = [DEVICES[arch] for arch in archs]
        self.version = ROCM_6_3_3
        self.memory = Memory()
        self.kernels = Kernels(self.memory)
        self.thread = _Thread()
        self.launches = []
        """The kernel's name, device and stream, for each launch that was taken."""
        self.calls = collections.Counter()
        self.complaints = []
        """What HIP would refuse, or crash on."""
        self.failures = {}
        self.objects = {}
        """The live streams, events and graphs, by handle."""
        self._null_streams = [Stream(device) for device in range(len(archs))]
        self._user_objects = {}
        self._handles = itertools.count(0x1000, 16)
        self._lock = threading.RLock()
        self._clock = 0.0
        exported = [getattr(self, name) for name in dir(self) if name.startswith("hip")]
        self._library = shim.load(f"{folder}/libamdhip64.so", exported, self._serve)

    def fail(self, name, error, after=0):
        """Make one call of `name` fail with `error`, once `after` more have succeeded."""
        self.failures[name, self.calls[name] + after + 1] = error

    def reset(self):
        """Forget all but the memory and kernels, which miopy may still hold."""
        for record in (self.launches, self.complaints, self.failures, self.objects):
            record.clear()
        self.thread, self.version = _Thread(), ROCM_6_3_3
        self.memory.capacity = CAPACITY

    def _serve(self, method, arguments):
        name = method.__name__
        with self._lock:
            self.calls[name] += 1
            try:
                error = self.failures.pop((name, self.calls[name]), None)
                if error is None:
                    return method(*arguments) or 0
            except Refused as refusal:
                error, why = refusal.args
                if error != "OutOfMemory":
                    self.complaints.append(f"{name}: {why}")
            except BaseException:  # none can pass through C, so Ctrl-C too fails the call
                error = "LaunchFailure"
                self.complaints.append(traceback.format_exc())
            self.thread.last_error = int(hipError_t[f"hipError{error}"])
            return self.thread.last_error

    def _create(self, out, thing):
        handle = next(self._handles)
        self.objects[handle] = thing
        _put(out, handle)

    def _find(self, handle, kind):
        if kind is Stream and not handle:
            return self._null_streams[self.thread.device]
        found = self.objects.get(handle)
        require(isinstance(found, kind), "InvalidHandle", f"{handle:#x} is no {kind.__name__}")
        return found

    def _destroy(self, handle, kind):
        self._find(handle, kind)
        del self.objects[handle]

    def _streams(self):
        return [*self._null_streams, *(s for s in self.objects.values() if isinstance(s, Stream))]

    def _submit(self, stream, work):
        (stream.capture.work if stream.capture else stream.queue).append(work)

    def _finish(self, stream):
        while stream.queue:
            stream.queue.popleft()()

    def _finish_device(self, device):
        for stream in self._streams():
            if stream.device == device:
                self._finish(stream)

    def _unsafe_in_capture(self, *streams, can_relax=True):
        """Spoil the captures on `streams`, and every strict one unless this thread is relaxed."""
        spoilt = [stream.capture for stream in streams if stream.capture]
        if self.thread.capture_mode != RELAXED or not can_relax:
            spoilt += [
                s.capture for s in self._streams() if s.capture and s.capture.mode != RELAXED
            ]
        for graph in spoilt:
            graph.valid = False
        require(not spoilt, "StreamCaptureUnsupported", "not allowed during a capture")

    def hipInit(self, flags: c_uint):
        require(not flags, "InvalidValue", "flags must be 0")

    def hipRuntimeGetVersion(self, out):
        _put(out, self.version, c_int)

    def hipGetLastError(self):
        error, self.thread.last_error = self.thread.last_error, 0  # it stays until now: ROCm 7
        return error

    def hipGetDeviceCount(self, out):
        _put(out, len(self.devices), c_int)

    def hipGetDevice(self, out):
        _put(out, self.thread.device, c_int)

    def hipSetDevice(self, device: c_int):
        require(0 <= device < len(self.devices), "InvalidDevice", f"no device {device}")
        self.thread.device = device

    def hipGetDevicePropertiesR0600(self, out, device: c_int):
        name, arch, wave_size, units, cache = self.devices[device]
        properties = (ctypes.c_char * 1472).from_address(out)
        # The offsets in hipDeviceProp_tR0600.
        struct.pack_into("256s", properties, 0, name.encode())
        struct.pack_into("Q4xi", properties, 296, 64 << 10, wave_size)
        struct.pack_into("i", properties, 388, units)
        struct.pack_into("i", properties, 616, cache)
        struct.pack_into("256s", properties, 1160, arch.encode())

    def hipMalloc(self, out, size):
        self._unsafe_in_capture()
        _put(out, self.memory.allocate(size, self.thread.device))

    def hipHostMalloc(self, out, size, flags: c_uint):
        self._unsafe_in_capture()
        require(flags & _COHERENT, "InvalidValue", "coherence is left to the environment")
        _put(out, self.memory.allocate(size, None))

    def hipFree(self, address):
        self._unsafe_in_capture()
        self._finish_device(self.memory.device_of(address))
        self.memory.free(address)

    def hipMemcpy(self, destination, source, size, kind: c_int):
        self._unsafe_in_capture(*self._streams())  # of any thread, in any mode
        self.hipMemcpyAsync(destination, source, size, kind, 0)
        self._finish(self._find(0, Stream))

    def hipMemcpyAsync(self, destination, source, size, kind: c_int, handle):
        stream = self._find(handle, Stream)
        require(kind == _MEMCPY_DEFAULT, "InvalidMemcpyDirection", f"kind {kind}")
        known = [self.memory.check(at, size, stream.device) for at in (destination, source)]
        require(all(known) or not stream.capture, "InvalidValue", "pageable memory in a capture")
        self._submit(stream, lambda: ctypes.memmove(destination, source, size))
        if not all(known):  # HIP copies to and from pageable memory before it returns
            self._finish(stream)

    def hipModuleLoadData(self, out, image):
        self._unsafe_in_capture()
        _, arch, wave_size, *_ = self.devices[self.thread.device]
        _put(out, self.kernels.load(image, self.thread.device, arch, wave_size))

    def hipModuleGetFunction(self, out, module, name):
        _put(out, self.kernels.function(module, ctypes.string_at(name).decode()))

    def hipModuleLaunchKernel(
        self, function, x: c_uint, y: c_uint, z: c_uint, block_x: c_uint, block_y: c_uint,
        block_z: c_uint, dynamic_shared: c_uint, handle, parameters, extra,
    ):  # fmt: skip
        stream, kernel = self._find(handle, Stream), self.kernels[function]
        devices = kernel.device, stream.device, self.thread.device
        require(len(set(devices)) == 1, "InvalidDevice", f"kernel, stream, thread are on {devices}")
        require(not parameters, "NotSupported", "the stand-in takes `extra` alone")
        run = kernel.bind((x, y, z), (block_x, block_y, block_z), dynamic_shared, extra)

        def work():
            run()
            self._clock += self.launch_ms

        self._submit(stream, work)
        self.launches.append((kernel.declared.name, stream.device, handle))

    def hipLaunchHostFunc(self, handle, function, argument):
        call = ctypes.CFUNCTYPE(None, c_uint64)(function)
        self._submit(self._find(handle, Stream), lambda: call(argument))

    def hipDeviceSynchronize(self):
        self._unsafe_in_capture(*(s for s in self._streams() if s.device == self.thread.device))
        self._finish_device(self.thread.device)

    def hipStreamCreateWithFlags(self, out, flags: c_uint):
        require(flags == 1, "NotSupported", "the stand-in has only non-blocking streams")
        self._create(out, Stream(self.thread.device))

    def hipStreamSynchronize(self, handle):
        stream = self._find(handle, Stream)
        self._unsafe_in_capture(stream, can_relax=self.version >= ROCM_6_1_2)
        self._finish(stream)

    def hipStreamDestroy(self, handle):
        self._finish(self._find(handle, Stream))
        self._destroy(handle, Stream)

    def hipThreadExchangeStreamCaptureMode(self, mode):
        given = c_int.from_address(mode)
        require(GLOBAL <= given.value <= RELAXED, "InvalidValue", f"mode {given.value}")
        given.value, self.thread.capture_mode = self.thread.capture_mode, given.value

    def hipStreamBeginCapture(self, handle, mode: c_int):
        require(handle, "StreamCaptureUnsupported", "the null stream cannot capture")
        self._find(handle, Stream).capture = Graph(next(self._handles), mode)

    def hipStreamGetCaptureInfo(self, handle, status, identity):
        graph = self._find(handle, Stream).capture
        _put(status, 0 if not graph else 1 if graph.valid else 2, c_int)
        if graph and graph.valid:
            _put(identity, graph.identity)

    def hipStreamGetCaptureInfo_v2(self, handle, status, identity, graph, nodes, count):
        require(
            not (identity or nodes or count), "NotSupported", "the stand-in gives the graph alone"
        )
        capture = self._find(handle, Stream).capture
        _put(status, bool(capture), c_int)
        _put(graph, capture.identity if capture else 0)

    def hipUserObjectCreate(self, out, argument, destructor, references: c_uint, flags: c_uint):
        require(references and flags == 1, "InvalidValue", "no references, or a flag is missing")
        destroy = functools.partial(ctypes.CFUNCTYPE(None, c_uint64)(destructor), argument)
        _put(out, handle := next(self._handles))
        self._user_objects[handle] = UserObject(destroy, references)

    def hipGraphRetainUserObject(self, graph, handle, count: c_uint, flags: c_uint):
        require((count, flags) == (1, 0), "NotSupported", "the stand-in adds one reference")
        (capture,) = (
            s.capture for s in self._streams() if s.capture and s.capture.identity == graph
        )
        capture.owned.append(self._user_objects[handle])
        capture.owned[-1].count(+1)

    def hipUserObjectRelease(self, handle, count: c_uint):
        self._user_objects.pop(handle).count(-count)

    def hipStreamEndCapture(self, handle, out):
        stream = self._find(handle, Stream)
        graph, stream.capture = stream.capture, None
        require(graph and graph.valid, "StreamCaptureInvalidated", "the capture was spoilt")
        self._create(out, graph)

    def hipGraphInstantiateWithFlags(self, out, handle, flags):
        graph = self._find(handle, Graph)
        _count(graph.owned, +1)
        self._create(out, Instance(tuple(graph.work), tuple(graph.owned)))

    def hipGraphLaunch(self, handle, stream):
        instance = self._find(handle, Instance)
        _count(instance.owned, +1)
        for work in (*instance.work, lambda: _count(instance.owned, -1)):
            self._submit(self._find(stream, Stream), work)

    def hipGraphDestroy(self, handle):
        _count(self._find(handle, Graph).owned, -1)
        self._destroy(handle, Graph)

    def hipGraphExecDestroy(self, handle):
        _count(self._find(handle, Instance).owned, -1)
        self._destroy(handle, Instance)

    def hipEventCreateWithFlags(self, out, flags: c_uint):
        self._create(out, Event())

    def hipEventRecord(self, handle, stream):
        event = self._find(handle, Event)
        self._submit(self._find(stream, Stream), lambda: setattr(event, "time", self._clock))

    def hipEventElapsedTime(self, out, start, stop):
        times = [self._find(event, Event).time for event in (start, stop)]
        require(None not in times, "NotReady", "an event has not happened yet")
        _put(out, times[1] - times[0], c_float)

    def hipEventDestroy(self, event):
        self._destroy(event, Event)
