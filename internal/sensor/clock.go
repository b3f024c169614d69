package sensor

import (
	"time"

	"golang.org/x/sys/unix"
)

// Uptime reads the boot clock, on which all events are timed.
func Uptime() time.Duration {
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_BOOTTIME, &now) // cannot fail for this clock
	return time.Duration(now.Nano())
}

// BootTime is the wall time at which the boot clock read zero. It moves when the wall clock is set.
func BootTime() time.Time { return time.Now().Round(0).Add(-Uptime()) }
