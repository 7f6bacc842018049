// Command lvmplane is the command line of lvmplane. It has all of the control plane for
// `lvmplane dev`, so the image saves a copy: there lvmplane-controlplane is a link to it.
package main

import (
	"context"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/lvmplane/lvmplane/cmd/internal/controlplanecmd"
	"github.com/lvmplane/lvmplane/cmd/lvmplane/internal/startup"
	"github.com/lvmplane/lvmplane/internal/cli"
	"github.com/lvmplane/lvmplane/internal/cli/client"
	"github.com/lvmplane/lvmplane/internal/cli/dev"
)

// shortCommand is how long a command may run without collecting its garbage. Most have ended by then.
const shortCommand = 50 * time.Millisecond

func main() {
	if controlplanecmd.Invoked() {
		startup.Done()
		controlplanecmd.Main()
		return
	}
	time.AfterFunc(shortCommand, startup.Done)
	signals := []os.Signal{os.Interrupt, syscall.SIGTERM}
	if !signal.Ignored(syscall.SIGHUP) { // Under nohup it stays ignored.
		signals = append(signals, syscall.SIGHUP)
	}
	ctx, stop := signal.NotifyContext(context.Background(), signals...)
	context.AfterFunc(ctx, stop) // A second signal ends the process at once.
	env := cli.Env{In: os.Stdin, Out: os.Stdout, Err: os.Stderr, Getenv: os.Getenv, Local: client.DefaultAddress}
	os.Exit(cli.Run(ctx, env, os.Args[1:], dev.Command()))
}
