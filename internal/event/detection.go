package event

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"go.opentelemetry.io/collector/pdata/pcommon"
	"go.opentelemetry.io/collector/pdata/plog"
)

// Detection is a rule's finding. Its record is self-contained, so a trace can be made from it alone.
type Detection struct {
	ID         pcommon.TraceID
	Revision   int64 // from 1; rises when the same episode turns out more severe
	Rule       string
	Severity   Severity
	Confidence string
	JoinedBy   string
	Summary    string
	Advice     string
	Attack     []string
	Atlas      []string
	PolicyHash string
	Process    Process
	Time       time.Time     // when the evidence was complete
	Uptime     time.Duration // the same moment on the boot clock
	Evidence   []Evidence    // oldest first
}

// Evidence is what satisfied one step of a rule.
type Evidence struct {
	Step    string
	Summary string
	Name    Name
	Uptime  time.Duration // of the last record
	Sum     Sum           // over all its records
	// Attributes are those of a record from the busiest moment.
	Attributes pcommon.Map
}

// Start is the evidence's first moment on the boot clock.
func (e *Evidence) Start() time.Duration { return e.Uptime - e.Sum.Duration }

// Wall converts a reading of the boot clock, so that a step of the wall clock cannot reorder evidence.
func (d *Detection) Wall(uptime time.Duration) time.Time { return d.Time.Add(uptime - d.Uptime) }

// Layers lists the layers that gave evidence, from the GPU outwards.
func (d *Detection) Layers() []Layer {
	return slices.DeleteFunc([]Layer{LayerMemory, LayerContext, LayerContainer, LayerHost}, func(layer Layer) bool {
		return !slices.ContainsFunc(d.Evidence, func(e Evidence) bool { return e.Name.Layer() == layer })
	})
}

// spanID is derived, so that a replay or a retry repeats it. The root span's step is "".
func (d *Detection) spanID(revision int64, step string) pcommon.SpanID {
	sum := sha256.Sum256(fmt.Appendf(nil, "%s/%d/%s", d.ID, revision, step))
	return pcommon.SpanID(sum[:8])
}

// AppendLog adds the detection's record to logs, under a copy of the workload's resource.
func (d *Detection) AppendLog(logs plog.Logs, resource pcommon.Resource) {
	group := logs.ResourceLogs().AppendEmpty()
	resource.CopyTo(group.Resource())
	record := newScope(group).AppendEmpty()
	putHead(record, NameDetection, d.ID.String()+"-"+strconv.FormatInt(d.Revision, 10), d.Uptime)
	putBody(record, d.Summary, d.Severity.logSeverity())
	record.SetTimestamp(pcommon.NewTimestampFromTime(d.Time))
	record.SetObservedTimestamp(pcommon.NewTimestampFromTime(time.Now()))
	record.SetTraceID(d.ID)
	record.SetSpanID(d.spanID(d.Revision, ""))
	d.put(record.Attributes())
	evidence := record.Attributes().PutEmptySlice(keyEvidence)
	for i := range d.Evidence {
		d.Evidence[i].put(evidence.AppendEmpty().SetEmptyMap())
	}
}

func (d *Detection) put(m pcommon.Map) {
	putText(m, keyRule, d.Rule)
	m.PutStr(keyDetectionID, d.ID.String())
	m.PutInt(keyRevision, d.Revision)
	m.PutStr(keySeverity, d.Severity.String())
	putText(m, keyConfidence, d.Confidence)
	putText(m, keyJoinedBy, d.JoinedBy)
	putList(m, keyLayers, d.Layers())
	putText(m, keyAdvice, d.Advice)
	putList(m, keyAttack, d.Attack)
	putList(m, keyAtlas, d.Atlas)
	putText(m, keyPolicyHash, d.PolicyHash)
	putProcess(m, d.Process)
}

func (e *Evidence) put(m pcommon.Map) {
	e.Attributes.CopyTo(m)
	m.Remove(keyUID)
	m.PutStr(keyEventName, string(e.Name))
	m.PutStr(keyLayer, string(e.Name.Layer()))
	m.PutInt(keyUptime, int64(e.Uptime))
	putSum(m, e.Sum)
	putText(m, keyEvidenceStep, e.Step)
	putText(m, keyEvidenceSummary, e.Summary)
}

// ReadDetection reads a record named NameDetection. The evidence's attributes are not copied.
func ReadDetection(record plog.LogRecord) (Detection, error) {
	m := record.Attributes()
	facts, err := ReadFacts(NameDetection, m)
	if err != nil {
		return Detection{}, err
	}
	d := Detection{
		ID:         record.TraceID(),
		Revision:   number(m, keyRevision),
		Rule:       text(m, keyRule),
		Confidence: text(m, keyConfidence),
		JoinedBy:   text(m, keyJoinedBy),
		Summary:    record.Body().Str(),
		Advice:     text(m, keyAdvice),
		Attack:     list(m, keyAttack),
		Atlas:      list(m, keyAtlas),
		PolicyHash: text(m, keyPolicyHash),
		Process:    facts.Process,
		Time:       record.Timestamp().AsTime(),
		Uptime:     facts.Uptime,
	}
	if err := d.Severity.UnmarshalText([]byte(text(m, keySeverity))); err != nil {
		return Detection{}, err
	}
	for _, item := range items(m, keyEvidence).All() {
		if item.Type() != pcommon.ValueTypeMap {
			return Detection{}, fmt.Errorf("%s holds a %s, not a map", keyEvidence, item.Type())
		}
		facts, err := ReadFacts(Name(text(item.Map(), keyEventName)), item.Map())
		if err != nil {
			return Detection{}, fmt.Errorf("%s: %w", keyEvidence, err)
		}
		d.Evidence = append(d.Evidence, Evidence{
			Step:       text(item.Map(), keyEvidenceStep),
			Summary:    text(item.Map(), keyEvidenceSummary),
			Name:       facts.Name,
			Uptime:     facts.Uptime,
			Sum:        facts.Sum,
			Attributes: item.Map(),
		})
	}
	if d.ID.IsEmpty() || d.Rule == "" || d.Severity == 0 || len(d.Evidence) == 0 {
		return Detection{}, errors.New("a detection record lacks its trace id, rule, severity or evidence")
	}
	return d, nil
}
