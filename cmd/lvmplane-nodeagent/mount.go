package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/pflag"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"

	mountv1 "github.com/lvmplane/lvmplane/gen/lvmplane/mount/v1"
	"github.com/lvmplane/lvmplane/internal/retry"
	"github.com/lvmplane/lvmplane/internal/socket"
	"github.com/lvmplane/lvmplane/services/nodeagent/csinode/mounts"
)

const (
	// defaultSocket is where the systemd unit has the agent listen.
	defaultSocket = "/run/lvmplane/csi.sock"
	// maxPassphraseBytes keeps a wrong file, such as a device, from being read to its end.
	maxPassphraseBytes = 64 << 10
)

// agentClient reaches the agent that runs on this machine.
type agentClient struct {
	socket string
	wait   time.Duration
}

func (a *agentClient) addFlags(flags *pflag.FlagSet) {
	flags.DurationVar(&a.wait, "wait", 0, "how long to keep trying while the agent is not running or lacks the volume, as at boot")
	flags.StringVar(&a.socket, "csi-socket", defaultSocket, "the running agent's socket")
}

// call repeats a call for as long as --wait allows, while a repeat may succeed.
func (a *agentClient) call(ctx context.Context, do func(mountv1.MountServiceClient) error) error {
	deadline, said := time.Now().Add(a.wait), ""
	for pauses := new(retry.Backoff); ; {
		err := a.callOnce(ctx, do)
		code := status.Code(err)
		passing := code == codes.Unavailable || code == codes.NotFound || code == codes.Aborted
		if !passing || !time.Now().Before(deadline) {
			return err
		}
		if text := status.Convert(err).Message(); text != said {
			said = text
			fmt.Fprintln(os.Stderr, "Waiting:", text)
		}
		if err := pauses.Wait(ctx, retry.Policy{First: 100 * time.Millisecond, Limit: time.Second}); err != nil {
			return err
		}
	}
}

func (a *agentClient) callOnce(ctx context.Context, do func(mountv1.MountServiceClient) error) error {
	path := socket.Path(a.socket)
	// gRPC would bury the cause of a failed dial in its own words.
	probe, err := new(net.Dialer).DialContext(ctx, "unix", path)
	switch {
	case errors.Is(err, fs.ErrNotExist), errors.Is(err, syscall.ECONNREFUSED):
		return status.Errorf(codes.Unavailable, "no agent listens on %s; start it, or give its --csi-socket", path)
	case errors.Is(err, fs.ErrPermission):
		return fmt.Errorf("only root may use the agent's socket %s", path)
	case err != nil:
		return err
	}
	_ = probe.Close() // nothing was sent
	conn, err := grpc.NewClient("unix:"+path, grpc.WithTransportCredentials(insecure.NewCredentials()))
	if err != nil {
		return err
	}
	defer conn.Close()
	return do(mountv1.NewMountServiceClient(conn))
}

// plain returns an error of the agent's without gRPC's wrapping.
func plain(err error) error {
	switch s, _ := status.FromError(err); {
	case err == nil:
		return nil
	case s.Code() == codes.Unimplemented:
		return errors.New("the agent that is running is too old for this; upgrade it, and restart it")
	case s.Code() == codes.Canceled || errors.Is(err, context.Canceled):
		return errors.New("interrupted; the agent finishes what it has begun, and the command can be repeated")
	default:
		return errors.New(s.Message())
	}
}

// directory returns the absolute path that an argument leads to.
func directory(arg string) (string, error) {
	dir, err := filepath.Abs(arg)
	if err != nil {
		return "", err
	}
	if target, err := filepath.EvalSymlinks(dir); err == nil { // It may be absent, or hold a file system that has failed.
		return target, nil
	}
	return dir, nil
}

type mountOptions struct {
	agentClient
	request        mountv1.MountRequest
	readOnly       bool
	passphraseFile string
}

func (o *mountOptions) flags() *pflag.FlagSet {
	flags := pflag.NewFlagSet("mount", pflag.ContinueOnError)
	flags.BoolVarP(&o.readOnly, "read-only", "r", false, "the same as -o ro")
	flags.StringArrayVarP(&o.request.Options, "options", "o", nil, "mount options, as in noatime,nodev")
	flags.StringVarP(&o.request.FsType, "fs-type", "t", "", "xfs, ext4 or btrfs (default what the volume holds, or was made for)")
	flags.BoolVar(&o.request.Block, "block", false, "give the raw device, as DIR/device (default for a volume that was made with --block)")
	flags.StringVar(&o.passphraseFile, "passphrase-file", "", "the file with an encrypted volume's passphrase; its first mount sets that")
	flags.BoolVar(&o.request.AllowNonempty, "allow-nonempty", false, "mount over a directory that has files, which hides them")
	flags.BoolVar(&o.request.ById, "by-id", false, "take NAME as an id only")
	o.addFlags(flags)
	return flags
}

func mount(ctx context.Context, args []string) (err error) {
	var o mountOptions
	flags, req := o.flags(), &o.request
	if err := parse(flags, args, 2); err != nil {
		return err
	}
	if flags.Arg(0) == "" || flags.Arg(1) == "" {
		return usageError{errors.New("mount needs a volume's NAME and a DIR")}
	}
	req.Volume = flags.Arg(0)
	if req.Directory, err = directory(flags.Arg(1)); err != nil {
		return err
	}
	if o.readOnly {
		req.Options = append(req.Options, "ro")
	}
	passphrases, err := readPassphrase(o.passphraseFile)
	if err != nil {
		return fmt.Errorf("--passphrase-file: %w", err)
	}
	var resp *mountv1.MountResponse
	for _, passphrase := range passphrases {
		req.Passphrase = []byte(passphrase)
		err = o.call(ctx, func(agent mountv1.MountServiceClient) (err error) {
			resp, err = agent.Mount(ctx, req)
			return err
		})
		if status.Code(err) != codes.PermissionDenied {
			break
		}
	}
	if err != nil {
		return plain(err)
	}
	return reportMount(resp)
}

// readPassphrase returns a file's text without what an editor adds and then, if that differs, its very
// bytes, which is what a volume has whose passphrase came from a Kubernetes Secret made of that file.
func readPassphrase(path string) ([]string, error) {
	if path == "" {
		return []string{""}, nil
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(file, maxPassphraseBytes+1))
	text := strings.TrimRight(strings.TrimPrefix(string(data), "\ufeff"), "\r\n")
	switch {
	case err != nil:
		return nil, err
	case len(data) > maxPassphraseBytes:
		return nil, fmt.Errorf("%s has more than %d bytes", path, maxPassphraseBytes)
	case text == "":
		return nil, fmt.Errorf("%s is empty", path)
	}
	return slices.Compact([]string{text, string(data)}), nil
}

func reportMount(resp *mountv1.MountResponse) error {
	table, err := mounts.Read()
	if err != nil {
		return err
	}
	name := printable(resp.GetName())
	if _, seen := table.At(resp.GetPath()); !seen {
		return fmt.Errorf("the agent has mounted volume %s at %s, but in a mount namespace that this command does not see; "+
			"unmount it, and run the agent in the host's namespace", name, resp.GetPath())
	}
	done, how := "mounted", cmp.Or(resp.GetFsType(), "block device")
	if resp.GetExisted() {
		done = "is already mounted"
	}
	if resp.GetReadOnly() {
		how += ", read-only"
	}
	fmt.Printf("volume/%s %s at %s (%s)\n", name, done, resp.GetPath(), how)
	if resp.GetUnappliedLimits() {
		fmt.Fprintln(os.Stderr, "Warning: its I/O limits hold only for pods, and not here.")
	}
	return nil
}

func unmountFlags(agent *agentClient, req *mountv1.UnmountRequest) *pflag.FlagSet {
	flags := pflag.NewFlagSet("unmount", pflag.ContinueOnError)
	flags.BoolVar(&req.ById, "by-id", false, "take NAME as an id only")
	agent.addFlags(flags)
	return flags
}

func unmount(ctx context.Context, args []string) (err error) {
	var agent agentClient
	req := &mountv1.UnmountRequest{}
	flags := unmountFlags(&agent, req)
	if err := parse(flags, args, 2); err != nil {
		return err
	}
	if flags.NArg() == 0 || slices.Contains(flags.Args(), "") { // An unset shell variable must not mean every directory.
		return usageError{errors.New("unmount needs a volume's NAME, a DIR, or both")}
	}
	req.Volume, req.Directory = flags.Arg(0), flags.Arg(1)
	if first, _, _ := strings.Cut(req.GetVolume(), "/"); flags.NArg() == 1 && (first == "" || first == "." || first == "..") {
		req.Volume, req.Directory = "", flags.Arg(0)
	}
	if req.GetDirectory() != "" {
		if req.Directory, err = directory(req.GetDirectory()); err != nil {
			return err
		}
	}
	var resp *mountv1.UnmountResponse
	err = agent.call(ctx, func(agent mountv1.MountServiceClient) (err error) {
		resp, err = agent.Unmount(ctx, req)
		return err
	})
	if status.Code(err) == codes.NotFound && flags.NArg() == 1 {
		return fmt.Errorf("%w. A directory starts with / or ./", plain(err))
	} else if err != nil {
		return plain(err)
	}
	fmt.Println(describeUnmount(resp, req.GetDirectory()))
	return nil
}

func describeUnmount(resp *mountv1.UnmountResponse, dir string) string {
	text := "volume/" + printable(resp.GetName())
	switch {
	case resp.GetName() == "":
		return "nothing is mounted at " + dir
	case len(resp.GetDirectories()) > 0:
		text += " unmounted from " + strings.Join(resp.GetDirectories(), ", ")
	case dir != "":
		text += " is not mounted at " + dir
	default:
		text += " is not mounted"
	}
	if len(resp.GetRemaining()) > 0 {
		text += "; it is still at " + strings.Join(resp.GetRemaining(), ", ")
	}
	return text
}
