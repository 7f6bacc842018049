package linuxhost

import (
	"context"
	"errors"
	"maps"
	"testing"
	"testing/synctest"
	"time"

	"github.com/lvmplane/lvmplane/services/nodeagent/internal/blocks"
)

func TestParseThins(t *testing.T) {
	got, err := parseThins("  1 16  4 \n\n 12  0  0\n", 1000)
	if want := (map[int64]blocks.ThinUse{1: {Mapped: 16000, Exclusive: 4000}, 12: {}}); err != nil || !maps.Equal(got, want) {
		t.Errorf("got %v, %v", got, err)
	}
	for _, line := range []string{"1 16", "1 16 4 2", "DEV MAPPED EXCLUSIVE", "1 4 16", "1 -4 -8", "1 16MiB 4MiB"} {
		if got, err := parseThins(line+"\n", 1000); err == nil {
			t.Errorf("%q gave %v", line, got)
		}
	}
}

func TestBackgroundWorkGivesWay(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var b background
		start := func(stopping time.Duration) chan error {
			result := make(chan error, 1)
			go func() {
				result <- b.run(t.Context(), func(ctx context.Context) error {
					<-ctx.Done()
					time.Sleep(stopping)
					return ctx.Err()
				})
			}()
			synctest.Wait()
			return result
		}
		for stopping, want := range map[time.Duration]time.Duration{time.Second: time.Second, time.Hour: stopPatience} {
			result, began := start(stopping), time.Now()
			resume := b.suspend(t.Context())
			if waited := time.Since(began); waited != want {
				t.Errorf("work that takes %s to stop was waited for %s, want %s", stopping, waited, want)
			}
			if err := <-result; !errors.Is(err, context.Canceled) {
				t.Errorf("the work ended with %v", err)
			}
			if len(start(0)) == 0 {
				t.Error("work has started while it was suspended")
			}
			resume()
		}
	})
}
