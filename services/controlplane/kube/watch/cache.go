// Package watch turns changes, in Kubernetes and in the leader, into work for the controllers.
package watch

import (
	"context"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/cache"
)

// Object is a pointer to a Kubernetes object.
type Object interface {
	cache.Object
	metav1.Object
	runtime.Object
}

// Cache is an informer's copy of one resource. Its objects are shared: never change one.
type Cache[T Object] struct {
	informer cache.TypedSharedIndexInformer[T]
}

// options narrows a Cache.
type options[T Object] struct {
	namespace, name, labels, fields string
	// trim drops what no controller reads, so that a large cluster fits in memory.
	trim func(T)
	// index gives the one value that Find looks an object up by, or "".
	index func(T) string
}

const indexName = "index"

func newCache[T Object](client cache.Getter, resource string, example T, o options[T]) *Cache[T] {
	source := cache.NewFilteredListWatchFromClient(client, resource, o.namespace, func(list *metav1.ListOptions) {
		list.LabelSelector, list.FieldSelector = o.labels, o.fields
		if o.name != "" {
			list.FieldSelector = "metadata.name=" + o.name
		}
	})
	indexers := cache.TypedIndexers[T]{}
	if o.index != nil {
		indexers[indexName] = func(object T) ([]string, error) {
			if value := o.index(object); value != "" {
				return []string{value}, nil
			}
			return nil, nil
		}
	}
	informer := cache.NewSharedIndexInformer(source, example, 0, cache.TypedIndexersToIndexers(indexers))
	// This fails only on an informer that has started.
	_ = informer.SetTransform(func(item any) (any, error) {
		if object, ok := item.(T); ok {
			object.SetManagedFields(nil)
			if o.trim != nil {
				o.trim(object)
			}
		}
		return item, nil
	})
	return &Cache[T]{informer: cache.NewTypedSharedIndexInformer[T](informer)}
}

// Get returns an object by "name" or "namespace/name", or nil.
func (c *Cache[T]) Get(key string) (object T) {
	if item, ok, _ := c.informer.GetStore().GetByKey(key); ok {
		object = item.(T)
	}
	return object
}

// List returns every object, in no order.
func (c *Cache[T]) List() []T {
	items := c.informer.GetStore().List()
	objects := make([]T, len(items))
	for i, item := range items {
		objects[i] = item.(T)
	}
	return objects
}

// Find returns the objects that have a value in the cache's index.
func (c *Cache[T]) Find(value string) []T {
	objects, _ := c.informer.GetTypedIndexer().ByTypedIndex(indexName, value)
	return objects
}

// OnChange calls changed for each object that is added, updated or deleted.
// before is nil for a new object, and after for a deleted one.
func (c *Cache[T]) OnChange(changed func(before, after T)) {
	var none T
	// This fails only on an informer that has stopped.
	_, _ = c.informer.AddTypedEventHandler(cache.TypedResourceEventHandlerFuncs[T]{
		AddFunc:    func(object T) { changed(none, object) },
		UpdateFunc: changed,
		DeleteFunc: func(deleted cache.DeletedObject[T]) {
			if deleted.OptionalObj != none {
				changed(deleted.OptionalObj, none)
			}
		},
	})
}

// OnTouch calls touched with both sides of each change.
func (c *Cache[T]) OnTouch(touched func(T)) {
	c.OnChange(func(before, after T) {
		var none T
		for _, object := range []T{before, after} {
			if object != none {
				touched(object)
			}
		}
	})
}

// Filled reports whether the first list has arrived. Until then, absence means nothing.
func (c *Cache[T]) Filled() bool { return c.informer.HasSynced() }

func (c *Cache[T]) run(ctx context.Context) { c.informer.RunWithContext(ctx) }

// Await waits until each Filled function says so, and returns false if ctx ends first.
func Await(ctx context.Context, filled ...cache.InformerSynced) bool {
	return cache.WaitForCacheSync(ctx.Done(), filled...)
}
