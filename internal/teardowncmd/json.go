package teardowncmd

import (
	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/internal/cli"
	"github.com/ccmkit/ccmkit/teardown"
)

// Scripts read these documents, so fields may be added and never changed. A
// document's lists of resources are never null.

type planDocument struct {
	target
	Account     string         `json:"account"`
	Region      string         `json:"region"`
	Delete      []jsonResource `json:"delete"`
	Kept        []jsonResource `json:"kept"`
	NotSearched []jsonOmission `json:"notSearched,omitempty"`
	Clusters    []string       `json:"clusters,omitempty"`
}

type reportDocument struct {
	target
	Account     string         `json:"account"`
	Region      string         `json:"region"`
	Complete    bool           `json:"complete"`
	Error       string         `json:"error,omitempty"`
	Deleted     []jsonResource `json:"deleted"`
	Kept        []jsonResource `json:"kept"`
	Left        []jsonResource `json:"left"`
	NotSearched []jsonOmission `json:"notSearched,omitempty"`
}

type jsonOmission struct {
	Types string `json:"types"`
	Error string `json:"error,omitempty"`
}

type jsonRef struct {
	Type cloudprovider.ResourceType `json:"type"`
	ID   string                     `json:"id"`
}

type jsonResource struct {
	jsonRef
	Name       string          `json:"name,omitempty"`
	Ownership  string          `json:"ownership"`
	Evidence   string          `json:"evidence,omitempty"`
	HoldsData  bool            `json:"holdsData,omitempty"`
	Reason     teardown.Reason `json:"reason,omitempty"`
	Protection string          `json:"protection,omitempty"`
	NeededBy   jsonRef         `json:"neededBy,omitzero"`
	After      []jsonRef       `json:"after,omitempty"`
	HeldBy     []jsonRef       `json:"heldBy,omitempty"`
	Accepted   bool            `json:"accepted,omitempty"`
	Error      string          `json:"error,omitempty"`
}

func planJSON(target target, plan teardown.Plan) string {
	if !matchesNothing(plan) {
		plan.Clusters = nil
	}
	return cli.JSON(planDocument{
		target: target, Account: plan.Account, Region: plan.Region,
		Delete: convert(plan.Delete, stepJSON), Kept: convert(plan.Kept, keptJSON),
		NotSearched: convert(plan.NotSearched, omissionJSON), Clusters: plan.Clusters,
	})
}

func reportJSON(target target, report teardown.Report, err error) string {
	return cli.JSON(reportDocument{
		target: target, Account: report.Account, Region: report.Region, Complete: err == nil, Error: message(err),
		Deleted:     convert(report.Deleted, resourceJSON),
		Kept:        convert(report.Kept, keptJSON),
		Left:        convert(report.Left, leftJSON),
		NotSearched: convert(report.NotSearched, omissionJSON),
	})
}

func omissionJSON(o cloudprovider.Omission) jsonOmission {
	return jsonOmission{Types: o.Types, Error: message(o.Err)}
}

func refJSON(ref cloudprovider.ResourceRef) jsonRef { return jsonRef{Type: ref.Type, ID: ref.ID} }

func resourceJSON(r cloudprovider.Resource) jsonResource {
	return jsonResource{
		jsonRef:   refJSON(r.ResourceRef),
		Name:      r.Name,
		Ownership: r.Ownership.String(),
		Evidence:  r.Evidence,
		HoldsData: r.HoldsData,
	}
}

func stepJSON(step teardown.Step) jsonResource {
	r := resourceJSON(step.Resource)
	r.After, r.HeldBy = convert(step.After, refJSON), convert(step.HeldBy, refJSON)
	r.Protection = step.Protection
	return r
}

func keptJSON(kept teardown.Kept) jsonResource {
	r := resourceJSON(kept.Resource)
	r.Reason, r.NeededBy = kept.Reason, refJSON(kept.NeededBy)
	return r
}

func leftJSON(left teardown.Left) jsonResource {
	r := stepJSON(teardown.Step{Resource: left.Resource, After: left.After, HeldBy: left.HeldBy})
	r.Accepted, r.Error = left.Accepted, message(left.Err)
	return r
}

func message(err error) string {
	if err == nil {
		return ""
	}
	return err.Error()
}

func convert[From, To any](items []From, each func(From) To) []To {
	converted := make([]To, len(items))
	for i, item := range items {
		converted[i] = each(item)
	}
	return converted
}
