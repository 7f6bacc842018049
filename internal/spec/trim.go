package spec

import "time"

// Never is the trimInterval of a class whose volumes are not trimmed by the clock.
const Never = "Never"

const (
	defaultTrimInterval = 24 * time.Hour
	minTrimInterval     = time.Minute
)

func (ps *Problems) trimInterval(at, text string) {
	if text != Never && resolveTrimInterval(text) < minTrimInterval {
		ps.add(at, `%s is neither %s nor a duration of at least 1m, such as "6h" or "168h"; leave it out for 24h`, quote(text), Never)
	}
}

func resolveTrimInterval(text string) time.Duration {
	if text == "" {
		return defaultTrimInterval
	}
	interval, _ := time.ParseDuration(text) // Never gives zero
	return interval
}
