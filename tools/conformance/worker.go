package main

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/ginkgo/v2/types"
	"github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/kubernetes/test/e2e/framework"
	"k8s.io/kubernetes/test/e2e/storage/external"
	storageframework "k8s.io/kubernetes/test/e2e/storage/framework"
	"k8s.io/kubernetes/test/e2e/storage/testsuites"
)

// The suite keeps its state in globals, so each use of it is a process of its own. That
// is this program with the arguments "worker DRIVER.yaml NAME", and it answers on resultsFD.
const (
	workerCommand = "worker"
	resultsFD     = 3
)

// suites are those that check behaviour. The others are for stress and speed, need SSH, or are of features that lvmplane lacks.
var suites = []string{
	"capacity", "ephemeral", "fsgroupchangepolicy", "multiVolume", "provisioning", "read-write-once-pod", "snapshottable",
	"subPath", "topology", "volume-expand", "volume-modify", "volumeMode", "volumes",
}

// unfit lists the tests that cannot be run, by a part of their names. A class limits an entry to that definition.
var unfit = []struct{ class, part, why string }{
	{"", "[Disruptive]", "Stops kubelet through SSH, which the lab's nodes lack"},
	{"", "any volume data source", "Needs the images of a volume populator"},
	// The suite has one capability for clones, whether or not the source is in use.
	{"thick", "concurrently access the volume and its clone", "Clones a volume that a pod is using, which a thick class refuses"},
}

// work runs the test of that name. With no name, it tells which tests there are, and which of them are skipped.
func work(definition, name string) error {
	flags := flag.NewFlagSet("", flag.ContinueOnError)
	framework.RegisterCommonFlags(flags)
	framework.RegisterClusterFlags(flags)
	testsuites.CSISuites = slices.DeleteFunc(testsuites.CSISuites, func(suite func() storageframework.TestSuite) bool {
		return !slices.Contains(suites, suite().GetTestSuiteInfo().Name)
	})
	config, reporter := ginkgo.GinkgoConfiguration()
	reporter.NoColor, reporter.SilenceSkips = true, true
	judge := resultOf
	if name == "" {
		var stop func()
		judge, stop = rehearse()
		defer stop()
	} else {
		// A container with no text leaves two spaces in a name, and one in what Ginkgo matches.
		config.FocusStrings, reporter.Verbose = []string{strings.Join(strings.Fields(regexp.QuoteMeta(name)), " +") + "$"}, true
		framework.NewFrameworkExtensions = append(framework.NewFrameworkExtensions, logEventsOnFailure)
	}
	if err := external.AddDriverDefinition(definition); err != nil {
		return err
	}
	// This makes a dry run, in which every test passes, and after which Ginkgo has forgotten the hooks that came before it.
	framework.AfterReadingAllFlags(&framework.TestContext)
	ginkgo.BeforeEach(func() {
		for _, test := range unfit {
			if (test.class == "" || test.class == classOf(definition)) && strings.Contains(ginkgo.CurrentSpecReport().FullText(), test.part) {
				ginkgo.Skip(test.why)
			}
		}
	})
	var results []result
	ginkgo.ReportAfterEach(func(report ginkgo.SpecReport) {
		if r := judge(report); name == "" || r.Name == name {
			results = append(results, r)
		}
	})
	gomega.RegisterFailHandler(framework.Fail)
	succeeded := ginkgo.RunSpecs(unheeded{}, "storage", config, reporter)
	if !succeeded && !slices.ContainsFunc(results, func(r result) bool { return r.State == failed || r.State == notRun }) {
		return errors.New("the suite has failed, and no test's result says so")
	}
	return json.NewEncoder(os.NewFile(resultsFD, "results")).Encode(results)
}

// unheeded takes Ginkgo's verdict on a whole run, since each test has its own.
type unheeded struct{}

func (unheeded) Fail() {}

func resultOf(report ginkgo.SpecReport) result {
	r := result{Name: report.FullText(), Case: report.LeafNodeText, State: failed, Reason: report.Failure.Message, Seconds: int(report.RunTime.Seconds())}
	switch report.State {
	case types.SpecStatePassed:
		r.State = passed
	case types.SpecStateSkipped:
		if r.State = skipped; r.Reason == "" {
			r.State, r.Reason = failed, "The test was not selected"
		}
	}
	return r
}

// rehearse points the suite at a server that refuses everything. A test that skips itself
// before its first request would do so on any cluster. Every other test has yet to be run.
func rehearse() (judge func(ginkgo.SpecReport) result, stop func()) {
	var asked atomic.Bool
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		asked.Store(true)
		w.WriteHeader(http.StatusForbidden)
	}))
	framework.TestContext.KubeConfig, framework.TestContext.Host = os.DevNull, server.URL
	framework.NewFrameworkExtensions = append(framework.NewFrameworkExtensions, func(f *framework.Framework) {
		ginkgo.BeforeEach(func() { f.Namespace = &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "rehearsal"}} })
		f.SkipNamespaceCreation = true
	})
	return func(report ginkgo.SpecReport) result {
		r := resultOf(report)
		if asked.Swap(false) || r.State != skipped {
			r.State, r.Reason = notRun, ""
		}
		return r
	}, server.Close
}

func logEventsOnFailure(f *framework.Framework) {
	f.DumpAllNamespaceInfo = func(ctx context.Context, f *framework.Framework, namespace string) {
		events, err := f.ClientSet.CoreV1().Events(namespace).List(ctx, metav1.ListOptions{})
		framework.ExpectNoError(err, "list the events")
		for _, e := range events.Items {
			fmt.Printf("%s %s: %s: %s\n", e.LastTimestamp.Format(time.TimeOnly), e.InvolvedObject.Name, e.Reason, e.Message)
		}
	}
}
