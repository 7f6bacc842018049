// Command lvmplane is the command line of lvmplane. It has all of the control plane for
// `lvmplane dev`, so the image saves a copy: there lvmplane-controlplane is a link to it.
package main

import (
	"context"
	"os"
	"os/signal"
	"syscall"

	"github.com/lvmplane/lvmplane/cmd/internal/controlplanecmd"
	"github.com/lvmplane/lvmplane/internal/cli"
	"github.com/lvmplane/lvmplane/internal/cli/client"
	"github.com/lvmplane/lvmplane/internal/cli/dev"
)

func main() {
	if controlplanecmd.Invoked() {
		controlplanecmd.Main()
		return
	}
	signals := []os.Signal{os.Interrupt, syscall.SIGTERM}
	if !signal.Ignored(syscall.SIGHUP) { // Under nohup it stays ignored.
		signals = append(signals, syscall.SIGHUP)
	}
	ctx, stop := signal.NotifyContext(context.Background(), signals...)
	context.AfterFunc(ctx, stop) // A second signal ends the process at once.
	env := cli.Env{In: os.Stdin, Out: os.Stdout, Err: os.Stderr, Getenv: os.Getenv, Local: client.DefaultAddress}
	os.Exit(cli.Run(ctx, env, os.Args[1:], dev.Command()))
}
