// Package command is what every command of the CLI is built from: the connection,
// output, questions, flags, completion, references and waiting for an operation.
package command

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/proto"

	v1 "github.com/lvmplane/lvmplane/gen/lvmplane/v1"
	"github.com/lvmplane/lvmplane/internal/cli/client"
	"github.com/lvmplane/lvmplane/internal/cli/render"
)

// Env is the world that one run of the command sees.
type Env struct {
	In       io.Reader
	Out, Err io.Writer
	Getenv   func(string) string
	// Local is tried when no server is named.
	Local string
}

// App is the state of one run.
type App struct {
	Env Env
	// Out and Err let no escape sequence through. Only archives and the progress bar bypass them.
	Out, Err io.Writer
	Options  client.Options
	// Client is nil until Connect has succeeded.
	Client *client.Client
	// ByID is --by-id, of whichever command runs.
	ByID bool
}

// New starts a run.
func New(env Env) *App { return &App{Env: env, Out: render.Safe(env.Out), Err: render.Safe(env.Err)} }

// Close ends the run's connection, if it has one.
func (a *App) Close() {
	if a.Client != nil {
		a.Client.Close()
	}
}

// ConnectionFlags adds the flags that say how to reach the control plane.
func (a *App) ConnectionFlags(root *cobra.Command) {
	flags, o := root.PersistentFlags(), &a.Options
	text := func(value *string, name, short, usage string) {
		variable := "LVMPLANE_" + strings.ToUpper(strings.ReplaceAll(name, "-", "_"))
		flags.StringVarP(value, name, short, "", usage+" ($"+variable+")")
		*value = a.Env.Getenv(variable)
	}
	text(&o.Server, "server", "s", "the control plane's `address`")
	text(&o.CAFile, "ca-file", "", "`file` with the CA of the server's certificate")
	text(&o.CertFile, "cert-file", "", "`file` with a client certificate")
	text(&o.KeyFile, "key-file", "", "`file` with that certificate's key")
	text(&o.ServerName, "tls-server-name", "", "the `name` in the server's certificate")
	text(&o.TokenFile, "token-file", "", "`file` with a bearer token")
	text(&o.Kube.Kubeconfig, "kubeconfig", "", "reach the control plane through this kubeconfig `file`")
	text(&o.Kube.Context, "context", "", "the kubeconfig context's `name`")
	text(&o.Kube.Namespace, "namespace", "n", "the `name` of the namespace that lvmplane is installed in")
	flags.DurationVar(&o.Timeout, "request-timeout", time.Minute, "how long one request may take, with its retries; 0 is for ever")
	o.Local = a.Env.Local
	o.Notice = func(text string) { fmt.Fprintln(a.Err, render.Line(text)) }

	root.PersistentPreRunE = func(*cobra.Command, []string) error {
		if !flags.Changed("server") && slices.ContainsFunc([]string{"kubeconfig", "context", "namespace"}, flags.Changed) {
			o.Server = "" // What was typed wins over the environment.
		}
		if o.Timeout < 0 {
			return Usagef("--request-timeout is negative")
		}
		return nil
	}
}

// Connect returns the run's one client.
func (a *App) Connect(ctx context.Context) (*client.Client, error) {
	var err error
	if a.Client == nil {
		a.Client, err = client.Connect(ctx, a.Options)
	}
	return a.Client, err
}

// Action is the body of a command that talks to the control plane.
type Action func(ctx context.Context, c *client.Client, args []string) error

// Connected returns a cobra RunE that connects first.
func (a *App) Connected(do Action) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		c, err := a.Connect(cmd.Context())
		if err != nil {
			return err
		}
		return do(cmd.Context(), c, args)
	}
}

// Cluster gets the cluster.
func (a *App) Cluster(ctx context.Context) (*v1.Cluster, error) {
	c, err := a.Connect(ctx)
	if err != nil {
		return nil, err
	}
	response, err := c.Cluster.GetCluster(ctx, &v1.GetClusterRequest{})
	return response.GetCluster(), err
}

// Say writes one line of a command's result.
func (a *App) Say(format string, args ...any) {
	fmt.Fprintln(a.Out, render.Line(fmt.Sprintf(format, args...)))
}

// Note writes one line that is not part of the result.
func (a *App) Note(format string, args ...any) {
	fmt.Fprintln(a.Err, render.Line(fmt.Sprintf(format, args...)))
}

// Print writes text as it is.
func (a *App) Print(text string) error {
	_, err := io.WriteString(a.Out, text)
	return err
}

// Result prints what a command made or changed: the message itself, its name, or its name and a remark.
func (a *App) Result(format render.Format, m proto.Message, name, remark string) error {
	switch {
	case format.IsDocument():
		return render.Message(a.Out, format, m)
	case format == render.Name:
		a.Say("%s", name)
	default:
		a.Say("%s %s", name, remark)
	}
	return nil
}

// Confirm asks a question, and fails unless the answer is yes.
func (a *App) Confirm(ctx context.Context, question string) error {
	fmt.Fprintf(a.Err, "\n%s [y/N] ", render.Line(question))
	answers := make(chan string, 1)
	go func() {
		line, _ := bufio.NewReader(a.Env.In).ReadString('\n') // No answer is no.
		answers <- line
	}()
	select {
	case <-ctx.Done():
		fmt.Fprintln(a.Err)
		return ctx.Err()
	case line := <-answers:
		if line == "" || !render.IsTerminal(a.Env.In) { // Nothing has echoed the end of the line.
			fmt.Fprintln(a.Err)
		}
		if answer := strings.ToLower(strings.TrimSpace(line)); answer == "y" || answer == "yes" {
			return nil
		}
		if render.IsTerminal(a.Env.In) {
			return errors.New("not confirmed, so nothing was changed")
		}
		return errors.New("not confirmed, so nothing was changed; in a script, pass --yes")
	}
}
