package providertest

import (
	"context"
	"errors"
	"fmt"
	"slices"

	v1 "k8s.io/api/core/v1"
	metav1validation "k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/ccmkit/ccmkit/cloudprovider"
)

func metadataChecks() []check {
	return []check{
		{"a machine's metadata can initialize its Node", (*suite).metadataIsUsable},
		{"each Node gets its own metadata", (*suite).metadataIsSeparate},
		{"a new machine is described in time", (*suite).metadataShows},
	}
}

func (s *suite) lookupMetadata(
	ctx context.Context, addressesOnly bool, nodes ...*v1.Node,
) ([]cloudprovider.InstanceMetadata, error) {
	return askAbout(s, "LookupMetadata", nodes, func(batch []*v1.Node) ([]cloudprovider.InstanceMetadata, error) {
		return s.caps.Metadata.LookupMetadata(ctx, cloudprovider.LookupMetadataRequest{
			Nodes: batch, AddressesOnly: addressesOnly,
		})
	})
}

func (s *suite) metadataIsUsable(ctx context.Context) error {
	m, err := s.launch(ctx)
	if err != nil {
		return err
	}
	return s.eventually(ctx, func() error {
		got, err := s.lookupMetadata(ctx, false, m.unregistered())
		if err != nil {
			return err
		}
		if err := judgeMetadata(m, got[0]); err != nil {
			return fmt.Errorf("found by name: %w", err)
		}
		refreshed, err := s.lookupMetadata(ctx, true, m.Node)
		if err != nil {
			return err
		}
		if err := refreshed[0].Err; err != nil {
			return fmt.Errorf("LookupMetadata cannot refresh the addresses of %s: %w; "+
				"find a machine by its Node's provider ID", m.Name, err)
		}
		if !slices.Equal(refreshed[0].Addresses, got[0].Addresses) {
			return fmt.Errorf("%s had the addresses %v, and with AddressesOnly has %v; "+
				"give the same ones in the same order, or each refresh rewrites the Node",
				m.Name, got[0].Addresses, refreshed[0].Addresses)
		}
		return nil
	})
}

func judgeMetadata(m *machine, got cloudprovider.InstanceMetadata) error {
	switch {
	case got.Err != nil:
		return fmt.Errorf("LookupMetadata cannot describe %s: %w; "+
			"find a Node by its provider ID, or by its name if it has none", m.Name, got.Err)
	case got.Foreign:
		return fmt.Errorf("LookupMetadata calls %s foreign; describe the provider's own machines", m.Name)
	case got.ProviderID != m.Spec.ProviderID:
		return fmt.Errorf("%s has the provider ID %q, want %q; "+
			"answer in the request's order, with the ID that Harness.Launch gives", m.Name, got.ProviderID,
			m.Spec.ProviderID)
	case got.ProviderID == "" && !got.WithoutProviderID:
		return fmt.Errorf("%s has no provider ID; give one, or set WithoutProviderID", m.Name)
	case len(got.Addresses) == 0:
		return fmt.Errorf("%s has no addresses; give at least one, or its Node is never initialized", m.Name)
	}
	wellKnown := map[string]string{
		v1.LabelInstanceTypeStable: got.InstanceType, v1.LabelTopologyZone: got.Zone,
		v1.LabelTopologyRegion: got.Region,
	}
	for _, labels := range []map[string]string{wellKnown, got.Labels} {
		if err := metav1validation.ValidateLabels(labels, field.NewPath("labels")).ToAggregate(); err != nil {
			return fmt.Errorf("the API server would refuse the labels of %s: %w; give short names and not URLs",
				m.Name, err)
		}
	}
	return nil
}

func (s *suite) metadataIsSeparate(ctx context.Context) error {
	machines, err := s.launchMany(ctx, 2)
	if err != nil {
		return err
	}
	foreign, unknown := strangers()
	return s.eventually(ctx, func() error {
		got, err := s.lookupMetadata(ctx, false, machines[1].Node, unknown, foreign, machines[0].Node)
		if err != nil {
			return err
		}
		breaches := []error{judgeMetadata(machines[1], got[0]), judgeMetadata(machines[0], got[3])}
		if !got[1].Foreign && !s.hasKind(got[1].Err, cloudprovider.ErrNotFound) {
			breaches = append(breaches, fmt.Errorf("a machine that never existed has the Err %q; "+
				"give it the kind ErrNotFound", fmt.Sprint(got[1].Err)))
		}
		if !got[2].Foreign && got[2].Err == nil {
			breaches = append(breaches, errors.New("another provider's Node is described; set Foreign"))
		}
		return errors.Join(breaches...)
	})
}
