package command

import (
	"errors"
	"fmt"
	"strings"

	"connectrpc.com/connect"

	"github.com/lvmplane/lvmplane/internal/api"
	"github.com/lvmplane/lvmplane/internal/apierr"
	"github.com/lvmplane/lvmplane/internal/cli/client"
	"github.com/lvmplane/lvmplane/internal/cli/render"
)

// Report prints an error, its stable reason if it has one, and what to do about it.
func (a *App) Report(err error) {
	if several, ok := err.(interface{ Unwrap() []error }); ok {
		for _, each := range several.Unwrap() {
			a.Report(each)
		}
		return
	}
	text, label := err.Error(), "error"
	if apiErr, ok := errors.AsType[*connect.Error](err); ok {
		text = strings.Replace(text, apiErr.Error(), apiErr.Message(), 1)
	}
	if reason := apierr.ReasonOf(err); reason != "" {
		label = "error (" + render.Line(string(reason)) + ")"
	}
	fmt.Fprintf(a.Err, "%s: %s\n", label, render.Indent(text, "  "))
	if hint := hintFor(err); hint != "" && !strings.Contains(text, "`lvmplane ") { // Some messages bring their own.
		fmt.Fprintf(a.Err, "hint: %s\n", hint)
	}
}

func hintFor(err error) string {
	if unreachable, ok := errors.AsType[*client.UnreachableError](err); ok {
		if text := unreachable.Error(); strings.Contains(text, "tls:") || strings.Contains(text, "HTTPS") {
			return "check --ca-file, --cert-file, --key-file and --tls-server-name; a plain-text server takes none of them"
		}
		return "name a control plane with --server or --kubeconfig (one that uses TLS needs --ca-file), or start one with: lvmplane dev"
	}
	if timeout, ok := errors.AsType[*client.TimeoutError](err); ok {
		if connect.CodeOf(timeout.Last) == connect.CodeAborted && apierr.ReasonOf(timeout.Last) == api.ReasonBusy {
			return "repeat the command later; lvmplane get operations --unfinished lists the work that is under way"
		}
		return "a change may still go through, and repeating the command is safe; see lvmplane status, or raise --request-timeout"
	}
	switch apierr.ReasonOf(err) {
	case api.ReasonNotFound:
		return "lvmplane get volumes|snapshots|nodes|devices|operations lists what there is"
	case api.ReasonAmbiguous:
		return "nothing was changed; give the id of the one that you mean, and for a volume or a snapshot add --by-id"
	case api.ReasonUnknownClass:
		return "lvmplane status lists the classes; choose one with --class"
	case api.ReasonNoSpace:
		return "lvmplane get nodes shows the room on each node"
	case api.ReasonNameTaken:
		return "choose another name, or see what has this one with lvmplane describe"
	case api.ReasonNoSpec:
		return "apply a spec first: lvmplane apply -f FILE"
	case api.ReasonVersionConflict:
		return "it changed meanwhile; look at it again, then repeat the command"
	case api.ReasonInvalidSpec:
		return "nothing was changed"
	case api.ReasonUnauthenticated:
		return "pass --cert-file and --key-file, or --token-file; under Kubernetes, leave out --server to use your kubeconfig"
	case api.ReasonForbidden:
		return "changes need an admin certificate or, under Kubernetes, the ClusterRole lvmplane-admin"
	}
	if connect.CodeOf(err) == connect.CodeUnimplemented {
		return "that address is not lvmplane's API, or the control plane is older than this program: see lvmplane version"
	}
	return ""
}
