package event

import (
	"fmt"

	"go.opentelemetry.io/collector/pdata/pcommon"
	"go.opentelemetry.io/collector/pdata/plog"
)

// SensorState says whether a sensor can see.
type SensorState string

// The states.
const (
	SensorLive    SensorState = "live"
	SensorWaiting SensorState = "waiting" // loaded, with nothing to watch yet
	SensorOff     SensorState = "off"
)

// SensorStatus is sent when a sensor's state changes, when it loses events, and as a heartbeat.
type SensorStatus struct {
	Sensor string
	State  SensorState
	Method string
	Detail string // what it sees, or why it does not
	Lost   int64  // since the sensor's previous status
}

func (SensorStatus) Name() Name { return NameSensorStatus }

func (d SensorStatus) phrase(Sum) string {
	text := fmt.Sprintf("%s is %s: %s", d.Sensor, d.State, d.Detail)
	if d.Lost > 0 {
		text += fmt.Sprintf("; events lost: %d", d.Lost)
	}
	return text
}

func (d SensorStatus) put(m pcommon.Map) {
	m.PutStr(keySensorName, d.Sensor)
	m.PutStr(keySensorState, string(d.State))
	putText(m, keySensorMethod, d.Method)
	putText(m, keySensorDetail, d.Detail)
	m.PutInt(keySensorLost, d.Lost)
}

// ReadSensorStatus reads a record named NameSensorStatus.
func ReadSensorStatus(record plog.LogRecord) SensorStatus {
	m := record.Attributes()
	return SensorStatus{
		Sensor: text(m, keySensorName),
		State:  SensorState(text(m, keySensorState)),
		Method: text(m, keySensorMethod),
		Detail: text(m, keySensorDetail),
		Lost:   number(m, keySensorLost),
	}
}
