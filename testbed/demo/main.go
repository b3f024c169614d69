// Command demo plays a model theft beside an honest trainer, and prints what the collector makes of it.
package main

import (
	"context"
	"embed"
	"errors"
	"flag"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"regexp"
	"syscall"
	"time"

	"github.com/otelcol-gpusec/otelcol-gpusec/testbed/rig"
	"github.com/otelcol-gpusec/otelcol-gpusec/testbed/scene"
)

const timeLimit = 25 * time.Second

var sensorIsOff = regexp.MustCompile(`(?m)^sensor \S+ +off `)

// recorded is what a live run of the demo left, with the machine's identifiers replaced.
//
//go:embed recorded
var recorded embed.FS

func main() {
	bin := flag.String("bin", "bin", "the directory of the built programs")
	out := flag.String("out", "dist/demo", "where to leave the recording")
	flag.Parse()
	// A closed pipe must not end the demo before it has cleaned up.
	signal.Ignore(syscall.SIGPIPE)
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	err := run(ctx, *bin, *out)
	stop()
	if errors.Is(err, context.Canceled) {
		fmt.Fprintln(os.Stderr, "demo: interrupted")
		os.Exit(130)
	} else if err != nil {
		fmt.Fprintln(os.Stderr, "demo:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, bin, out string) error {
	logs, policy := filepath.Join(out, "logs.jsonl"), filepath.Join(out, "policy.yaml")
	if err := os.MkdirAll(out, 0o755); err != nil {
		return err
	}
	replay := exec.CommandContext(ctx, filepath.Join(bin, "gpusecctl"), "replay", logs, "--policy", policy)

	err := rig.Check(bin)
	if err == nil {
		err = playLive(ctx, bin, out)
	} else {
		err = unavailable{err}
	}
	if _, ok := errors.AsType[unavailable](err); ok {
		fmt.Printf("The live demo cannot run here: %v\nReplaying a recording of the same scene instead.\n", err)
		replay.Stdout, replay.Stderr = os.Stdout, os.Stderr
		if err = unpackRecording(out); err == nil {
			err = replay.Run()
		}
	}
	if err == nil {
		fmt.Printf("\nThe trainer did all that the server did, but its checkpoints went where its policy says.\n"+
			"Events, traces and the policy are in %s. To correlate them again:\n  %s\n", out, replay)
	}
	return err
}

// unavailable is a reason why this machine cannot run the sensors or the containers.
type unavailable struct{ error }

func playLive(ctx context.Context, bin, out string) (err error) {
	limited, cancel := context.WithTimeout(ctx, timeLimit)
	defer cancel()
	r, err := rig.New(bin)
	if err != nil {
		return unavailable{err}
	}
	defer func() { err = errors.Join(err, r.Close()) }()
	collector, err := r.StartCollector(limited, rig.CollectorOptions{Policy: scene.Policy(), OutDir: out, Echo: os.Stdout})
	if ctx.Err() != nil {
		return ctx.Err()
	} else if err != nil || sensorIsOff.MatchString(collector.Printed()) {
		return unavailable{errors.New("the collector could not start all its sensors, as it says above")}
	}

	fmt.Println("\nStarting two containers: train-0 uploads checkpoints, and llm-0 imitates a model theft.")
	var started []*rig.Running
	for _, container := range []rig.Container{scene.Trainer(), scene.Thief()} {
		running, err := r.Start(container)
		if err != nil {
			return err
		}
		started = append(started, running)
	}
	for _, running := range started {
		if _, err := running.Wait(limited); err != nil {
			return err
		}
	}
	if err := collector.WaitFor(limited, "model-exfiltration"); err != nil {
		return err
	}
	return collector.Stop()
}

func unpackRecording(out string) error {
	files, err := fs.ReadDir(recorded, "recorded")
	for _, file := range files {
		content, readErr := recorded.ReadFile("recorded/" + file.Name())
		err = errors.Join(err, readErr, os.WriteFile(filepath.Join(out, file.Name()), content, 0o644))
	}
	return err
}
