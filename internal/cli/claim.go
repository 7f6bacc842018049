package cli

import (
	"context"
	"strings"
	"time"

	"github.com/spf13/cobra"

	v1 "github.com/lvmplane/lvmplane/gen/lvmplane/v1"
	"github.com/lvmplane/lvmplane/internal/cli/client"
	"github.com/lvmplane/lvmplane/internal/cli/command"
	"github.com/lvmplane/lvmplane/internal/cli/render"
	"github.com/lvmplane/lvmplane/internal/cli/view"
)

func (a *app) describeClaimCommand() *cobra.Command {
	var format render.Format
	cmd := &cobra.Command{
		Use: "claim NAMESPACE/NAME", Aliases: []string{"claims", "pvc"}, Short: "Say why a claim is Pending, node by node, or how full it is and how it grows",
		ValidArgsFunction: a.Positions(claimNames),
		Args: func(cmd *cobra.Command, args []string) error {
			if err := command.Takes(cmd, args); err != nil {
				return err
			}
			if namespace, name, _ := strings.Cut(args[0], "/"); namespace == "" || name == "" || strings.Contains(name, "/") {
				return command.Usagef("%q is not NAMESPACE/NAME, such as default/data", args[0])
			}
			return nil
		},
		RunE: a.Connected(func(ctx context.Context, c *client.Client, args []string) error {
			namespace, name, _ := strings.Cut(args[0], "/")
			answer, err := c.Claims.ExplainClaim(ctx, &v1.ExplainClaimRequest{Claim: &v1.Claim{Namespace: namespace, Name: name}})
			switch {
			case err != nil:
				return err
			case format.IsDocument():
				return render.Message(a.Out, format, answer.GetExplanation())
			}
			return a.Print(view.DescribeClaim(answer.GetExplanation(), format == render.Wide, time.Now()))
		}),
	}
	command.OutputFlag(cmd, &format, "wide", "json", "yaml")
	return cmd
}

// claimNames lists the claims that the status names as Pending, and those that have a volume.
func claimNames(ctx context.Context, c *client.Client, _ []string) (names []string) {
	answer, _ := c.Cluster.GetCluster(ctx, &v1.GetClusterRequest{}) // No answer, no names.
	for _, e := range answer.GetCluster().GetStatus().GetPendingClaims().GetOldest() {
		names = append(names, view.ClaimName(e.GetClaim()))
	}
	for _, name := range command.NamesIn(ctx, c.VolumeSource(nil), func(v *v1.Volume) string { return view.ClaimName(v.GetClaim()) }) {
		if name != "" {
			names = append(names, name)
		}
	}
	return names
}
