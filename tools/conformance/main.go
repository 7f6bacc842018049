// Command conformance runs Kubernetes' external storage suite in parts, whose results add up.
//
//	conformance run [-focus REGEXP] [-for DURATION] [-parallel N] -results FOLDER DRIVER.yaml...
//	conformance report -results FOLDER DRIVER.yaml...
//	conformance images
//
// Each file is a driver definition, in the suite's format. run uses the cluster of $KUBECONFIG, and
// leaves out the tests that have passed. report needs no cluster. images prints the images that the tests use.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"regexp"
	"syscall"

	"k8s.io/kubernetes/test/utils/image"
)

func main() {
	if err := run(os.Args[1:]); err != nil {
		fmt.Fprintln(os.Stderr, "conformance:", err)
		os.Exit(1)
	}
}

func run(args []string) error {
	switch {
	case len(args) > 0 && (args[0] == "run" || args[0] == "report"):
		return runPart(args[0], args[1:])
	case len(args) == 1 && args[0] == "images":
		for _, id := range []image.ImageID{image.BusyBox, image.Agnhost, image.JessieDnsutils, image.Nginx} {
			fmt.Println(image.GetE2EImage(id))
		}
		return nil
	case len(args) == 3 && args[0] == workerCommand:
		return work(args[1], args[2])
	default:
		return errors.New("usage: conformance run|report [flags] -results FOLDER DRIVER.yaml... | conformance images")
	}
}

func runPart(command string, args []string) error {
	var p part
	flags := flag.NewFlagSet("conformance "+command, flag.ExitOnError)
	dir := flags.String("results", "", "the folder that keeps the results and the logs")
	focus := flags.String("focus", "", "run only the tests whose names match")
	flags.DurationVar(&p.length, "for", 0, "start no test after this long (default: no limit)")
	flags.IntVar(&p.parallel, "parallel", 4, "how many tests run at once")
	err := flags.Parse(args)
	if err != nil || *dir == "" || flags.NArg() == 0 || p.parallel < 1 {
		return errors.Join(err, fmt.Errorf("%s needs -results, a driver definition, and a -parallel of 1 or more", command))
	}
	if p.focus, err = regexp.Compile(*focus); err != nil {
		return fmt.Errorf("-focus: %w", err)
	}
	if command == "run" && os.Getenv("KUBECONFIG") == "" {
		return errors.New("set KUBECONFIG to a cluster that is meant for tests")
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	tests, err := plan(ctx, flags.Args())
	if err != nil {
		return err
	}
	if p.results, err = openResults(*dir); err != nil {
		return err
	}
	if command == "run" {
		err = p.run(ctx, tests)
	}
	return errors.Join(err, p.results.report(os.Stdout, tests))
}
