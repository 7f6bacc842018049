// Package backupcmd has the commands that make, list, verify, delete and restore backups.
package backupcmd

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	v1 "github.com/lvmplane/lvmplane/gen/lvmplane/v1"
	"github.com/lvmplane/lvmplane/internal/api"
	"github.com/lvmplane/lvmplane/internal/cli/client"
	"github.com/lvmplane/lvmplane/internal/cli/command"
	"github.com/lvmplane/lvmplane/internal/cli/render"
	"github.com/lvmplane/lvmplane/internal/cli/view"
	"github.com/lvmplane/lvmplane/internal/quantity"
)

// Commands returns the children of `lvmplane backup`.
func Commands(a *command.App) []*cobra.Command {
	return []*cobra.Command{create(a), verify(a), remove(a), refresh(a), restoreClaims(a)}
}

// Names lists the backups, for completion.
func Names(ctx context.Context, c *client.Client, _ []string) []string {
	return command.NamesIn(ctx, c.BackupSource(nil), (*v1.Backup).GetName)
}

func storeFlag(a *command.App, cmd *cobra.Command, store *string, usage string) {
	cmd.Flags().StringVar(store, "store", "", usage)
	command.CompleteFlag(cmd, "store", a.Names(func(ctx context.Context, _ *client.Client, _ []string) (names []string) {
		cluster, _ := a.Cluster(ctx) // Completion has nobody to tell.
		for _, each := range cluster.GetSpec().GetBackupStores() {
			names = append(names, each.GetName())
		}
		return names
	}))
}

// resolve returns the name or id that a reference stands for. What -o name prints, backup/NAME, may also be the very name of a backup.
func resolve(ctx context.Context, c *client.Client, reference string) (string, error) {
	short := command.TrimKind("backup", reference)
	if short == reference {
		return reference, nil
	}
	whole, err := c.BackupSource(&v1.BackupFilter{Name: reference}).List(ctx)
	if err != nil || len(whole) == 0 {
		return short, err
	}
	other, err := c.BackupSource(&v1.BackupFilter{Name: short}).List(ctx)
	if len(other) > 0 {
		return "", fmt.Errorf("%q can mean backup %s or backup %s; give the id", reference, whole[0].GetId(), other[0].GetId())
	}
	return reference, err
}

// await shows an operation's progress, and returns what came of it if it has succeeded.
func await(ctx context.Context, a *command.App, c *client.Client, work, id string) (message string, err error) {
	a.NoteOperation(id)
	operation, err := a.AwaitSuccess(ctx, c, work, id)
	if err != nil {
		return "", err
	}
	return operation.GetMessage(), nil
}

func create(a *command.App) *cobra.Command {
	var (
		request v1.CreateBackupRequest
		format  render.Format
		wait    bool
	)
	cmd := &cobra.Command{
		Use: "create NAME --volume VOLUME", Short: "Back up a volume", Args: command.Takes, ValidArgsFunction: cobra.NoFileCompletions,
		Long: `Copy a volume to a backup store. A thin volume may be in use, and only what has changed since its last backup is uploaded.
A thick volume must not be in use. Repeating the command returns the same backup. Interrupting it does not stop the backup.`,
		Example: "  lvmplane backup create db-monday --volume db",
		RunE: a.Connected(func(ctx context.Context, c *client.Client, args []string) (err error) {
			request.Name, request.VolumeById = args[0], a.ByID
			if request.Volume, err = a.Resolve(ctx, c, "volume", request.GetVolume()); err != nil {
				return err
			}
			started, err := c.Backups.CreateBackup(ctx, &request)
			if err != nil {
				return err
			}
			b := started.GetBackup()
			name, remark := "backup/"+b.GetName(), "is Ready in store "+b.GetStore()
			switch {
			case b.GetState() == api.BackupFailed:
				return errors.New(render.Join(": ", name+" failed", b.GetReason(), b.GetMessage()))
			case b.GetState() == api.BackupReady:
				return a.Result(format, b, name, remark)
			case !wait:
				return a.Result(format, b, name, "is being made; "+command.HowToFollow(b.GetOperationId()))
			}
			message, err := await(ctx, a, c, "the backup", b.GetOperationId())
			if err != nil {
				return err
			}
			made, err := c.Backups.GetBackup(ctx, &v1.GetBackupRequest{Backup: b.GetId(), ById: true})
			if err != nil {
				return err
			}
			return a.Result(format, made.GetBackup(), name, render.Join(": ", remark, message))
		}),
	}
	flags := cmd.Flags()
	flags.StringVar(&request.Volume, "volume", "", "the `volume` to back up")
	storeFlag(a, cmd, &request.Store, "the backup `store`, if the spec has more than one")
	flags.StringToStringVar(&request.Labels, "label", nil, "a label, as `KEY=VALUE`; may be repeated")
	flags.Lookup("label").DefValue = ""
	flags.BoolVar(&wait, "wait", true, "show the progress until the backup is Ready")
	a.ByIDFlag(cmd)
	command.OutputFlag(cmd, &format, "json", "yaml", "name")
	command.Require(cmd, "volume")
	command.CompleteFlag(cmd, "volume", a.Names(command.VolumeNames))
	return cmd
}

// forEach resolves all references, and then runs do for each.
func forEach(ctx context.Context, c *client.Client, references []string, do func(name string) error) error {
	names := make([]string, len(references))
	for i, reference := range references {
		var err error
		if names[i], err = resolve(ctx, c, reference); err != nil {
			return err
		}
	}
	return command.Each(ctx, names, do)
}

func byIDFlag(a *command.App, cmd *cobra.Command) {
	cmd.Flags().BoolVar(&a.ByID, "by-id", false, "take the backup that is given as an id only, never as a name")
}

func verify(a *command.App) *cobra.Command {
	var wait bool
	cmd := &cobra.Command{
		Use: "verify NAME...", Short: "Read all of a backup, and check it", Args: command.Takes, ValidArgsFunction: a.Names(Names),
		Long: "Have the control plane download a backup and check every byte. One that fails is Damaged, and its volume's next backup is a full copy.",
		RunE: a.Connected(func(ctx context.Context, c *client.Client, args []string) error {
			return forEach(ctx, c, args, func(name string) error {
				started, err := c.Backups.VerifyBackup(ctx, &v1.VerifyBackupRequest{Backup: name, ById: a.ByID})
				if err != nil {
					return err
				}
				id := started.GetOperation().GetId()
				if !wait {
					a.Say("backup/%s is being verified; %s", name, command.HowToFollow(id))
					return nil
				}
				message, err := await(ctx, a, c, "the check", id)
				if err == nil {
					a.Say("backup/%s verified: %s", name, message)
				}
				return err
			})
		}),
	}
	cmd.Flags().BoolVar(&wait, "wait", true, "show the progress until all has been read")
	byIDFlag(a, cmd)
	return cmd
}

func remove(a *command.App) *cobra.Command {
	var wait, foreign, ignoreNotFound bool
	cmd := &cobra.Command{
		Use: "delete NAME...", Short: "Delete backups", Args: command.Takes, ValidArgsFunction: a.Names(Names),
		Long: "Delete backups, and free the space that no other backup uses. Any backup can be deleted: none depends on another.",
		RunE: a.Connected(func(ctx context.Context, c *client.Client, args []string) error {
			return forEach(ctx, c, args, func(name string) error {
				started, err := c.Backups.DeleteBackup(ctx, &v1.DeleteBackupRequest{Backup: name, ById: a.ByID, Foreign: foreign})
				id, message := started.GetOperationId(), ""
				switch {
				case err != nil || !started.GetFound() && ignoreNotFound:
					return err
				case !started.GetFound():
					return fmt.Errorf("backup %q not found; see lvmplane get backups", name)
				case id != "" && !wait:
					a.Say("backup/%s is being deleted; %s", name, command.HowToFollow(id))
					return nil
				case id != "":
					if message, err = await(ctx, a, c, "the delete", id); err != nil {
						return err
					}
				}
				a.Say("%s", render.Join(": ", "backup/"+name+" deleted", message))
				return nil
			})
		}),
	}
	cmd.Flags().BoolVar(&wait, "wait", true, "wait until the space is free")
	cmd.Flags().BoolVar(&foreign, "foreign", false, "also delete a backup that another installation made; that installation must be gone for good")
	cmd.Flags().BoolVar(&ignoreNotFound, "ignore-not-found", false, "succeed if there is no such backup")
	byIDFlag(a, cmd)
	return cmd
}

func refresh(a *command.App) *cobra.Command {
	var store string
	cmd := &cobra.Command{
		Use: "refresh", Short: "Check the backup stores, and list their backups again", Args: command.Takes, ValidArgsFunction: cobra.NoFileCompletions,
		Long: "Read each store's secret, check the store, and compare the list of backups with what it holds. It fails if a store cannot be used.",
		RunE: a.Connected(func(ctx context.Context, c *client.Client, _ []string) error {
			response, err := c.Backups.RefreshBackups(ctx, &v1.RefreshBackupsRequest{Store: store})
			if err != nil {
				return err
			}
			return errors.Join(a.Print(view.BackupStores(response.GetStores())), failures(response.GetStores()))
		}),
	}
	storeFlag(a, cmd, &store, "only this backup `store`")
	return cmd
}

func failures(stores []*v1.BackupStoreStatus) error {
	var all []error
	for _, store := range stores {
		if store.GetState() == api.StoreFailed {
			all = append(all, fmt.Errorf("backup store %s cannot be used: %s", store.GetName(), store.GetMessage()))
		}
	}
	return errors.Join(all...)
}

// Restore makes a volume from a backup, for `lvmplane volume create`, and waits until it is Ready.
func Restore(ctx context.Context, a *command.App, c *client.Client, reference string, volume *v1.CreateVolumeRequest, format render.Format) error {
	name, err := resolve(ctx, c, reference)
	if err != nil {
		return err
	}
	started, err := c.Backups.RestoreBackup(ctx, &v1.RestoreBackupRequest{Backup: name, ById: a.ByID, Volume: volume})
	if err != nil {
		return err
	}
	v, verb := started.GetVolume(), "unchanged"
	if id := started.GetOperationId(); id != "" {
		if _, err := await(ctx, a, c, "the restore", id); err != nil {
			return err
		}
		made, err := c.Volumes.GetVolume(ctx, &v1.GetVolumeRequest{Volume: v.GetId(), ById: true})
		if err != nil {
			return err
		}
		v, verb = made.GetVolume(), "restored"
	}
	return a.Result(format, v, "volume/"+v.GetName(), fmt.Sprintf("%s (%s, class %s, on %s)", verb, quantity.Format(v.GetSizeBytes()), v.GetDeviceClass(), v.GetNode()))
}
