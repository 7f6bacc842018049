package spec

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/lvmplane/lvmplane/internal/api"
	"github.com/lvmplane/lvmplane/internal/quantity"
)

// Growth says how a claim grows by itself.
type Growth struct {
	ThresholdPercent int64
	// One of StepPercent and StepBytes is zero.
	StepPercent, StepBytes int64
	// Limit is zero for a claim that does not grow.
	Limit int64
	// Capped is set if the claim asks for a higher limit than its StorageClass's, which then holds.
	Capped bool
}

// GrowthKeys returns the parameters, and annotations, that make up a Growth.
func GrowthKeys() []string {
	return []string{api.ParamGrowLimit, api.ParamGrowStep, api.ParamGrowThreshold}
}

// GrowthOf reads a StorageClass's parameters, and over them a claim's annotations, which can lower the limit and never raise it.
func GrowthOf(parameters, annotations map[string]string) (Growth, error) {
	g := Growth{ThresholdPercent: 80, StepPercent: 20}
	if err := g.read(parameters, false); err != nil {
		return Growth{}, fmt.Errorf("the StorageClass's parameter %w", err)
	}
	most := g.Limit
	_, limited := parameters[api.ParamGrowLimit]
	if err := g.read(annotations, limited); err != nil {
		return Growth{}, fmt.Errorf("the annotation %w", err)
	}
	if limited && g.Limit > most {
		g.Limit, g.Capped = most, true
	}
	return g, nil
}

// read takes in the settings about growth, which need a limit unless there is one already.
func (g *Growth) read(settings map[string]string, limited bool) error {
	unlimited := ""
	for _, key := range slices.Sorted(maps.Keys(settings)) {
		if !strings.HasPrefix(key, api.GrowPrefix) {
			continue
		}
		if err := g.set(key, settings[key]); err != nil {
			return fmt.Errorf("%.100s: %w", key, err)
		}
		unlimited, limited = key, limited || key == api.ParamGrowLimit
	}
	if unlimited != "" && !limited {
		return fmt.Errorf("%s needs %s too", unlimited, api.ParamGrowLimit)
	}
	return nil
}

func (g *Growth) set(key, value string) (err error) {
	value = strings.TrimSpace(value)
	switch {
	case key == api.ParamGrowLimit:
		g.Limit, err = ParseSize(value)
	case key == api.ParamGrowThreshold:
		g.ThresholdPercent, err = parsePercent(value, 99)
	case key != api.ParamGrowStep:
		err = fmt.Errorf("unknown setting; %s", suggest(key, GrowthKeys()))
	case strings.HasSuffix(value, "%"):
		g.StepBytes = 0
		g.StepPercent, err = parsePercent(value, 1000)
	default:
		g.StepPercent = 0
		if g.StepBytes, err = ParseSize(value); err == nil && g.StepBytes < quantity.Mi {
			err = fmt.Errorf("%s is less than 1Mi; write a size like 5Gi, or a share like 20%%", quote(value))
		}
	}
	return err
}

func parsePercent(text string, most int64) (int64, error) {
	percent, err := strconv.ParseInt(strings.TrimSpace(strings.TrimSuffix(text, "%")), 10, 64)
	if err != nil || percent < 1 || percent > most {
		return 0, fmt.Errorf("%s is not a whole percentage from 1%% to %d%%", quote(text), most)
	}
	return percent, nil
}

// Step returns what one step adds to a volume of some size.
func (g Growth) Step(size int64) int64 {
	return g.StepBytes + size/100*g.StepPercent + size%100*g.StepPercent/100
}

// StepText writes the step as a person would.
func (g Growth) StepText() string {
	if g.StepBytes > 0 {
		return quantity.Format(g.StepBytes)
	}
	return fmt.Sprintf("%d%%", g.StepPercent)
}
