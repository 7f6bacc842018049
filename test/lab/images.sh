# Runs a containerd that can do nothing but import, with all its files under $1. Further arguments are archives.
mkdir -p "$1"
mount -t tmpfs run /run
cat >/run/containerd.toml <<END
version = 2
root = "$1/root"
disabled_plugins = ["io.containerd.grpc.v1.cri", "io.containerd.internal.v1.opt"]
END
containerd --config /run/containerd.toml --log-level error &
until [[ -S /run/containerd/containerd.sock ]]; do
  kill -0 $!
  sleep 0.1
done
for image in .cache/image/lab-*.tar "${@:2}"; do
  ctr --namespace k8s.io images import --snapshotter overlayfs "$image"
done
kill $!
wait $!
