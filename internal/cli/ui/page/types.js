// The reports that the server sends. The Go package report says what each field means.
// Sizes are bytes. Times are milliseconds since 1970, or 0 for none.

/** @typedef {"good" | "busy" | "idle" | "warn" | "bad"} Tone */
/** @typedef {{text: string, tone: Tone}} Badge */
/** @typedef {{part: number, whole: number}} Share */
/** @typedef {{what: string, next: string, node?: string}} Problem */
/** @typedef {{cluster: string, target: string, lost: string, loading: boolean, refused: string[], running: number}} Header */

/**
 * @template T
 * @typedef {{header: Header, view: T}} Frame
 */

/** @typedef {{class: string, used: Share, reserved: Share}} Room */
/** @typedef {{name: string, state: Badge, problem: string, labels: string[], volumes: number, rooms: Room[]}} Tile */
/** @typedef {{classes: string[], nodes: Tile[]}} Fleet */

/** @typedef {{name: string, data: Share, metadata: Share, perHour: number | null, untilFull: number | null}} Pool */
/** @typedef {{name: string, size: number, model: string, state: Badge, why: string}} Disk */

/**
 * @typedef {Room & {name: string, state: Badge, message: string, available: number, disks: Disk[], pool: Pool | null,
 *   largest: Row[], rest: number, restBytes: number}} Group
 */

/**
 * @typedef {{name: string, state: Badge, since: number, agent: string, labels: string[], problems: Problem[],
 *   groups: Group[], spare: Disk[], operations: Operation[]}} NodeReport
 */

/** @typedef {"volume" | "snapshot" | "backup"} Kind */

/**
 * @typedef {{kind: Kind, id: string, title: string, name: string, namespace: string, claim: string, state: Badge, node: string,
 *   class: string, store: string, size: number, used: number | null, exclusive: number | null, files: Share | null, held: number,
 *   created: number, source: string, sourceId: string, snapshots: number, backups: number}} Row
 */

/** @typedef {{kind: Kind, matches: Record<Kind, number>, total: number, size: number, page: number, pages: number, rows: Row[]}} Table */

/**
 * @typedef {{row: Row, thin: boolean, fileSystem: string, encrypted: boolean, limits: string, logicalVolume: string, copyOf: string,
 *   message: string, labels: string[], problems: Problem[], snapshots: Row[], backups: Row[], operations: Operation[]}} Volume
 */

/**
 * @typedef {{id: string, kind: string, subject: string, node: string, target: string, state: Badge, message: string, steps: string[],
 *   step: string, progress: Share | null, cancellable: boolean, created: number, finished: number}} Operation
 */

/** @typedef {{running: Operation[], finished: Operation[]}} Operations */

/** @typedef {{type: string, status: Badge, message: string, since: number}} Condition */
/** @typedef {{name: string, thin: boolean, default: boolean, ready: number, desired: number, used: Share, reserved: Share, available: number}} Class */
/** @typedef {{name: string, volumes: number, used: number}} Namespace */

/**
 * @typedef {{verdict: Badge, leader: string, version: string, problems: Problem[], conditions: Condition[], volumes: number,
 *   snapshots: number, backups: number, classes: Class[], fleet: Fleet, pools: (Pool & {node: string, class: string})[],
 *   namespaces: Namespace[], running: Operation[]}} Overview
 */

export {};
