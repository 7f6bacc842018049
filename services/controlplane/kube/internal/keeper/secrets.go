package keeper

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	typed "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/lvmplane/lvmplane/internal/quantity"
	"github.com/lvmplane/lvmplane/services/controlplane/internal/checkpoint"
	"github.com/lvmplane/lvmplane/services/controlplane/kube/site"
)

// A checkpoint is a file as `lvmplane state save` writes it. The first Secret holds its start, and names those
// that hold the rest. They come from two sets in turn, so that a save that is cut short leaves the last one whole.
const (
	keyState  = "state"
	keyHolder = "holder"
	keyFinal  = "final"
	keyParts  = "parts"

	partBytes = 1000 * int(quantity.Ki)
	// maxParts is as many as the chart's Role names.
	maxParts = 8
	// transferTimeout bounds reading or writing all the parts.
	transferTimeout = time.Minute
)

type secrets struct {
	site   *site.Site
	client typed.SecretInterface
	holder string
	// loaded is the first Secret as Load found it.
	loaded *corev1.Secret
}

func (s *secrets) name() string { return s.site.Name + "-checkpoint" }

// get returns a Secret, or one that is yet to be made. One that a person has filled from a file has no labels.
func (s *secrets) get(ctx context.Context, name string) (*corev1.Secret, error) {
	secret, err := s.client.Get(ctx, name, metav1.GetOptions{})
	switch {
	case apierrors.IsNotFound(err):
		secret = &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: name}}
	case err != nil:
		return nil, err
	case !s.site.Owns(secret) && secret.Data[keyState] == nil:
		return nil, fmt.Errorf("the Secret %s/%s is someone else's: delete it", secret.Namespace, name)
	}
	if secret.Data == nil {
		secret.Data = map[string][]byte{}
	}
	return secret, nil
}

// put fails if the Secret has changed since get.
func (s *secrets) put(ctx context.Context, secret *corev1.Secret) (err error) {
	secret.Labels = s.site.Labels()
	if secret.OwnerReferences, err = s.site.Owners(ctx); err != nil {
		return err
	}
	if secret.ResourceVersion == "" {
		_, err = s.client.Create(ctx, secret, metav1.CreateOptions{})
	} else {
		_, err = s.client.Update(ctx, secret, metav1.UpdateOptions{})
	}
	return err
}

func (s *secrets) Load(ctx context.Context) (saved checkpoint.Saved, err error) {
	ctx, cancel := context.WithTimeout(ctx, transferTimeout)
	defer cancel()
	owners, err := s.site.Owners(ctx)
	if err != nil {
		return saved, err
	}
	if s.loaded, err = s.get(ctx, s.name()); err != nil {
		return saved, err
	}
	// The garbage collector has yet to delete an earlier installation's.
	if had := s.loaded.OwnerReferences; len(had) > 0 && len(owners) > 0 && had[0].UID != owners[0].UID {
		clear(s.loaded.Data)
	}
	first := s.loaded.Data
	saved = checkpoint.Saved{Data: slices.Clone(first[keyState]), Final: string(first[keyFinal]) == "true"}
	saved.StoreID, _, _ = strings.Cut(string(first[keyHolder]), "/")
	// A part that is missing shows in the file's checksum.
	for name := range strings.FieldsSeq(string(first[keyParts])) {
		part, err := s.get(ctx, name)
		if err != nil {
			return saved, err
		}
		saved.Data = append(saved.Data, part.Data[keyState]...)
	}
	return saved, nil
}

func (s *secrets) Claim(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	s.loaded.Data[keyHolder], s.loaded.Data[keyFinal] = []byte(s.holder), []byte("false")
	return s.put(ctx, s.loaded)
}

func (s *secrets) Save(ctx context.Context, data []byte, final bool) error {
	if len(data) > maxParts*partBytes {
		return fmt.Errorf("the records take %s, and a checkpoint holds %s: %w", quantity.Format(int64(len(data))), quantity.Format(int64(maxParts*partBytes)), checkpoint.ErrTooLarge)
	}
	ctx, cancel := context.WithTimeout(ctx, transferTimeout)
	defer cancel()
	first, err := s.get(ctx, s.name())
	if err != nil {
		return err
	}
	if first.ResourceVersion != "" && string(first.Data[keyHolder]) != s.holder {
		return fmt.Errorf("the Secret %s has been replaced, or is a later leader's", first.Name)
	}
	set := s.name() + "-a"
	if strings.HasPrefix(string(first.Data[keyParts]), set) {
		set = s.name() + "-b"
	}
	parts := slices.Collect(slices.Chunk(data, partBytes))
	var names []string
	for i := 1; i < len(parts); i++ {
		part, err := s.get(ctx, set+strconv.Itoa(i))
		if err != nil {
			return err
		}
		part.Data[keyState], names = parts[i], append(names, part.Name)
		if err := s.put(ctx, part); err != nil {
			return err
		}
	}
	first.Data = map[string][]byte{
		keyState: parts[0], keyParts: []byte(strings.Join(names, " ")), keyHolder: []byte(s.holder), keyFinal: strconv.AppendBool(nil, final),
	}
	return s.put(ctx, first)
}
