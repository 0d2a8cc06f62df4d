package aws

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/feature/ec2/imds"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"
	"k8s.io/klog/v2"

	"github.com/ccmkit/ccmkit/cloudprovider"
)

const (
	clusterTagPrefix = "kubernetes.io/cluster/"
	legacyClusterTag = "KubernetesCluster"
	ownedValue       = "owned"

	// defaultClusterName is the default of --cluster-name.
	defaultClusterName = "kubernetes"
)

type tags map[string]string

func ec2Tags(list []types.Tag) tags {
	return tagsOf(list, func(t types.Tag) (*string, *string) { return t.Key, t.Value })
}

// tagsOf reads any service's tags.
func tagsOf[T any](list []T, split func(T) (key, value *string)) tags {
	t := make(tags, len(list))
	for _, tag := range list {
		key, value := split(tag)
		t[aws.ToString(key)] = aws.ToString(value)
	}
	return t
}

// clusters returns the clusters that the tags name, owned or shared, in order.
func (t tags) clusters() []string {
	var ids []string
	for key, value := range t {
		if id, ok := strings.CutPrefix(key, clusterTagPrefix); ok {
			ids = append(ids, id)
		} else if key == legacyClusterTag && value != "" {
			ids = append(ids, value)
		}
	}
	return sortedSet(ids)
}

func (t tags) name(cluster string) bool {
	_, ok := t[clusterTagPrefix+cluster]
	return cluster != "" && (ok || t[legacyClusterTag] == cluster)
}

// Other tools name a cluster in the value of one of toolTags, or after
// clusterAPITagPrefix. Only the latter can say that it owns a resource.
const clusterAPITagPrefix = "sigs.k8s.io/cluster-api-provider-aws/cluster/"

var toolTags = []string{
	"elbv2.k8s.aws/cluster", "cluster.k8s.amazonaws.com/name", "eks:cluster-name",
	"aws:eks:cluster-name", "alpha.eksctl.io/cluster-name",
}

// keyForAnother returns the key by which such a tool names any other cluster, or "".
func (t tags) keyForAnother(cluster string) string {
	for _, key := range slices.Sorted(maps.Keys(t)) {
		name, inKey := strings.CutPrefix(key, clusterAPITagPrefix)
		if inKey && name != cluster || slices.Contains(toolTags, key) && t[key] != cluster {
			return key
		}
	}
	return ""
}

// clusterResolver finds the ID that the cluster's tags carry.
type clusterResolver struct {
	id, name  string
	imds      *imds.Client
	describer *describer
	fromTags  atomic.Pointer[string]
}

// resolve prefers any name that somebody chose. The vendor's manager never reads
// --cluster-name, so its users leave that at the default and rely on the tags of
// the manager's own instance. The result is "" if nothing names a cluster.
func (c *clusterResolver) resolve(ctx context.Context, requested string) (string, error) {
	if c.id != "" {
		return c.id, nil
	}
	fallback := ""
	for _, name := range []string{c.name, requested} {
		if name == defaultClusterName {
			fallback = name
		} else if name != "" {
			return name, nil
		}
	}
	if id := c.fromTags.Load(); id != nil {
		return *id, nil
	}
	if c.imds == nil {
		return fallback, nil
	}
	id, err := c.readOwnTags(ctx)
	switch {
	case err == nil:
		c.fromTags.Store(&id)
		klog.FromContext(ctx).Info("Took the cluster ID from this instance's tags", "clusterID", id)
		return id, nil
	case errors.Is(err, errNoMetadata) && strings.EqualFold(os.Getenv("AWS_EC2_METADATA_DISABLED"), "true"):
		return fallback, nil
	}
	// Falling back now could reach into another cluster that has the default name.
	return "", fmt.Errorf("find the cluster ID in this instance's tags: %w; "+
		"set KubernetesClusterID in the cloud config, or --cluster-name", err)
}

var errNoMetadata = errors.New("the instance metadata service gave no instance ID")

func (c *clusterResolver) readOwnTags(ctx context.Context) (string, error) {
	self, err := c.ownInstanceID(ctx)
	if err != nil {
		return "", fmt.Errorf("%w: %w", errNoMetadata, err)
	}
	found := c.describer.describe(ctx, []instanceKey{{id: self}})[instanceKey{id: self}]
	if found.err != nil {
		return "", found.err
	}
	if len(found.instances) == 0 {
		return "", errorOfKind(cloudprovider.ErrInvalid, "EC2 does not show %s", self)
	}
	ids := ec2Tags(found.instances[0].Tags).clusters()
	if len(ids) != 1 {
		return "", errorOfKind(cloudprovider.ErrInvalid, "%s is tagged for %d clusters %q", self, len(ids), ids)
	}
	return ids[0], nil
}

func (c *clusterResolver) ownInstanceID(ctx context.Context) (string, error) {
	out, err := c.imds.GetMetadata(ctx, &imds.GetMetadataInput{Path: "instance-id"})
	if err != nil {
		return "", err
	}
	defer out.Content.Close() //nolint:errcheck // It is only read.
	id, err := io.ReadAll(io.LimitReader(out.Content, 64))
	return strings.TrimSpace(string(id)), err
}
