"""GStreamer's RTSP server on 127.0.0.1, for Debian's own Python. It prints its port.

It needs the packages python3-gi, gir1.2-gst-rtsp-server-1.0, gstreamer1.0-plugins-good and -ugly.
"""

import sys

import gi

gi.require_version("Gst", "1.0")
gi.require_version("GstRtspServer", "1.0")

from gi.repository import GLib, Gst, GstRtsp, GstRtspServer  # noqa: E402

STREAMS = {
    "/belt": "videotestsrc is-live=1 pattern=smpte75 ! video/x-raw,format=I420,width=160,"
    "height=120,framerate=25/1 ! x264enc tune=zerolatency speed-preset=ultrafast threads=1 "
    "! rtph264pay name=pay0",
    "/sound": "audiotestsrc is-live=1 ! mulawenc ! rtppcmupay name=pay0",
}

Gst.init(None)
user, password = sys.argv[1:]
server = GstRtspServer.RTSPServer(address="127.0.0.1", service="0")
token, permissions = GstRtspServer.RTSPToken(), GstRtspServer.RTSPPermissions()
token.set_string("media.factory.role", user)
for permission in ("media.factory.access", "media.factory.construct"):
    permissions.add_permission_for_role(user, permission, True)
login = GstRtspServer.RTSPAuth()
login.set_supported_methods(GstRtsp.RTSPAuthMethod.DIGEST)
login.add_digest(user, password, token)
server.set_auth(login)
for path, pipeline in STREAMS.items():
    factory = GstRtspServer.RTSPMediaFactory(launch=f"( {pipeline} )")
    factory.set_protocols(GstRtsp.RTSPLowerTrans.TCP)
    factory.set_permissions(permissions)
    server.get_mount_points().add_factory(path, factory)
server.attach()
print(server.get_bound_port(), flush=True)
GLib.MainLoop().run()
