package monitoring

import (
	"encoding/json"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/prometheus/common/model"
	"sigs.k8s.io/yaml"
)

const (
	chart      = "deploy/helm/lvmplane"
	alertsFile = chart + "/files/alerts.yaml"
)

type alert struct {
	Alert, Expr string
	Annotations map[string]string
}

func alerts(t *testing.T, text string) []alert {
	t.Helper()
	var file struct{ Groups []struct{ Rules []alert } }
	if err := yaml.Unmarshal([]byte(text), &file); err != nil || len(file.Groups) == 0 {
		t.Fatalf("no alerts: %v", err)
	}
	var all []alert
	for _, group := range file.Groups {
		all = append(all, group.Rules...)
	}
	return all
}

// query is an expression, and the text in which its labels are shown.
type query struct{ Expr, LegendFormat string }

// dashboardQueries returns the panels' queries, with Grafana's variables filled in.
func dashboardQueries(t *testing.T) (panels []query, variables []query) {
	t.Helper()
	text := strings.NewReplacer("$class", ".*", "$__rate_interval", "5m").Replace(read(chart + "/files/dashboard.json"))
	var dashboard struct {
		Panels     []struct{ Targets []query }
		Templating struct {
			List []struct{ Type, Query string }
		}
	}
	if err := json.Unmarshal([]byte(text), &dashboard); err != nil || len(dashboard.Panels) == 0 {
		t.Fatalf("no panels: %v", err)
	}
	for _, panel := range dashboard.Panels {
		panels = append(panels, panel.Targets...)
	}
	for _, variable := range dashboard.Templating.List {
		if variable.Type == "query" {
			variables = append(variables, query{Expr: variable.Query})
		}
	}
	return panels, variables
}

var (
	metricName = regexp.MustCompile(`lvmplane_\w+`)
	// labelUse finds labels in a grouping, a matcher, Grafana's label_values, and a legend or a summary.
	labelUse = regexp.MustCompile(`by \(([\w, ]+)\)|(\w+)(?:=~?|!=|!~)"|label_values\(\w+, (\w+)\)|\{\{(\w+)\}\}|\$labels\.(\w+)`)
)

func TestQueriesAndManualMatchWhatIsExported(t *testing.T) {
	got := scrape(t, troubled(t))

	panels, variables := dashboardQueries(t)
	queries := slices.Concat(panels, variables)
	for _, a := range alerts(t, read(alertsFile)) {
		queries = append(queries, query{a.Expr, a.Annotations["summary"]})
	}
	for _, q := range queries {
		names := metricName.FindAllString(q.Expr, -1)
		if len(names) == 0 {
			t.Errorf("%s reads no metric of ours", q.Expr)
		}
		for _, name := range names {
			i := slices.IndexFunc(got.samples, func(s *model.Sample) bool { return string(s.Metric[model.MetricNameLabel]) == name })
			if i < 0 {
				t.Errorf("%s: no service exports %s", q.Expr, name)
				continue
			}
			for _, use := range labelUse.FindAllStringSubmatch(q.Expr+" "+q.LegendFormat, -1) {
				for label := range strings.SplitSeq(strings.Join(use[1:], ""), ", ") {
					if _, has := got.samples[i].Metric[model.LabelName(label)]; !has {
						t.Errorf("%s: %s has no label %s", q.Expr, name, label)
					}
				}
			}
		}
	}

	documented := metricName.FindAllString(read("docs/reference/metrics.md"), -1)
	for _, name := range documented {
		if got.families[name] == nil {
			t.Errorf("docs/reference/metrics.md has %s, which no service exports", name)
		}
	}
	for name := range got.families {
		if !slices.Contains(documented, name) {
			t.Errorf("docs/reference/metrics.md lacks %s", name)
		}
	}

	for _, sample := range got.samples {
		if sample.Metric["node"] == "gone" {
			t.Errorf("a removed node has left %v", sample.Metric)
		}
		// Those of I/O exist only on request, which the agent's own tests check.
		if series := sample.Metric.String(); strings.Contains(series, `"vol-`) && !strings.HasPrefix(series, "lvmplane_volume_io_") {
			t.Errorf("%v is a series for one volume", sample.Metric)
		}
	}
}

func TestEachAlertHasARunbookSectionAndATest(t *testing.T) {
	runbook, tests := read("docs/runbook.md"), read("test/monitoring/testdata/alerts_test.yaml")
	all := alerts(t, read(alertsFile))
	for _, a := range all {
		if !strings.Contains(runbook, "\n### "+a.Alert+"\n") || a.Annotations["runbook_url"] != "docs/runbook.md#"+strings.ToLower(a.Alert) {
			t.Errorf("%s does not link to a section of its own in the runbook", a.Alert)
		}
		if !strings.Contains(tests, "- alertname: "+a.Alert+"\n") {
			t.Errorf("%s is not in testdata/alerts_test.yaml", a.Alert)
		}
	}
	if sections := strings.Count(runbook, "\n### Lvmplane"); sections != len(all) {
		t.Errorf("the runbook has %d alerts, the chart %d", sections, len(all))
	}
}
