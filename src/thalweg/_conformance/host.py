"""The ops that stay on the host whatever the device, by reason."""

from __future__ import annotations

REASONS = {
    "They work on strings": """
        AsString DecodeBase64 DecodeCSV DecodeCompressed DecodePaddedRaw DecodeRaw EncodeBase64
        Fingerprint RaggedCross ReduceJoin RegexFullMatch RegexReplace SparseCross
        SparseCrossHashed SparseCrossV2 StaticRegexFullMatch StaticRegexReplace StringFormat
        StringJoin StringLength StringLower StringNGrams StringSplit StringSplitV2 StringStrip
        StringToHashBucket StringToHashBucketFast StringToHashBucketStrong StringToNumber
        StringUpper Substr UnicodeDecode UnicodeDecodeWithOffsets UnicodeEncode UnicodeScript
        UnicodeTranscode UnsortedSegmentJoin""",
    "They read or write a file format": """
        DecodeAndCropJpeg DecodeBmp DecodeGif DecodeImage DecodeJpeg DecodePng DecodeWav DecodeWebP
        EncodeJpeg EncodeJpegVariableQuality EncodePng EncodeWav ExtractJpegShape MergeV2Checkpoints
        RestoreV2 SaveV2 ShardedFilename""",
    "They parse or serialize protocol buffers": """
        AudioSummaryV2 DecodeJSONExample DeserializeManySparse DeserializeSparse
        HistogramSummary ImageSummary MergeSummary ParseExampleV2 ParseSequenceExampleV2
        ParseTensor ScalarSummary SerializeManySparse SerializeSparse SerializeTensor
        TensorSummaryV2""",
    "They write logs for TensorBoard": """
        CloseSummaryWriter CreateSummaryFileWriter FlushSummaryWriter ImportEvent SummaryWriter
        WriteGraphSummary WriteRawProtoSummary WriteSummary""",
    "They use files, the clock, the terminal or Python": """
        EagerPyFunc MatchingFiles Placeholder PrintV2 PyFunc PyFuncStateless ReadFile Timestamp
        WriteFile""",
    "Queues, tables and counters live in the host's memory": """
        FIFOQueueV2 HashTableV2 InitializeTableFromTextFileV2 LookupTableExportV2 LookupTableFindV2
        LookupTableImportV2 LookupTableInsertV2 LookupTableRemoveV2 LookupTableSizeV2
        MutableDenseHashTableV2 MutableHashTableOfTensorsV2 MutableHashTableV2 PaddingFIFOQueueV2
        PriorityQueueV2 QueueCloseV2 QueueDequeueManyV2 QueueDequeueUpToV2 QueueDequeueV2
        QueueEnqueueManyV2 QueueEnqueueV2 QueueIsClosedV2 QueueSizeV2 RandomShuffleQueueV2
        ResourceCountUpTo VarHandleOp""",
    "They build and read input pipelines": """
        AssertCardinalityDataset BatchDatasetV2 CSVDatasetV2 CacheDataset ConcatenateDataset
        DatasetCardinality DatasetFingerprint DatasetToSingleElement DatasetToTFRecord
        DirectedInterleaveDataset FilterDataset FixedLengthRecordDatasetV2 FlatMapDataset
        GeneratorDataset GroupByWindowDataset IgnoreErrorsDataset InterleaveDataset
        IteratorGetNext IteratorGetNextAsOptional ListDataset LoadDataset MakeIterator
        MapDataset OptionalFromValue OptionalGetValue OptionalHasValue OptionalNone
        PaddedBatchDatasetV2 ParallelInterleaveDatasetV4 ParallelMapDatasetV2 PrefetchDataset
        RandomDatasetV2 RangeDataset RebatchDatasetV2 RepeatDataset SaveDataset ScanDataset
        ShardDataset ShuffleDataset SkipDataset SnapshotDatasetV2 TFRecordDataset TakeDataset
        TakeWhileDataset TensorDataset TensorSliceDataset TextLineDataset UnbatchDataset
        UniqueDataset WindowDataset ZipDataset""",
    "They involve the other tasks of a cluster": """
        _AllGather _AllReduce _AllReduceDone _AllReduceStart _NewVariable _ReplicaPartsDataset
        _ReplicaStepsDataset""",
    "The shape of a result depends on the data": """
        CTCBeamSearchDecoder CTCGreedyDecoder CombinedNonMaxSuppression DynamicPartition
        ListDiff NonMaxSuppressionV3 NonMaxSuppressionV4 NonMaxSuppressionV5
        NonMaxSuppressionWithOverlaps RaggedRange RaggedTensorFromVariant RaggedTensorToVariant
        TensorListConcat TensorListSplit Unique UniqueV2 UniqueWithCounts UniqueWithCountsV2
        Where""",
    "They find which entries a sparse tensor has": """
        DenseToDenseSetOperation DenseToSparseSetOperation EditDistance SetSize SparseAdd
        SparseFillEmptyRows SparseReduceMax SparseReduceMaxSparse SparseReduceSum
        SparseReduceSumSparse SparseReorder SparseSlice SparseSoftmax SparseSparseMaximum
        SparseSparseMinimum SparseToSparseSetOperation""",
    "They draw random numbers one after another, or until one is accepted": """
        RandomIndexShuffle StatefulRandomBinomial StatelessParameterizedTruncatedNormal
        StatelessRandomBinomial StatelessRandomGammaV2 StatelessRandomGammaV3
        StatelessRandomPoisson StatelessSampleDistortedBoundingBox""",
    "Their algorithms are serial, and TensorFlow has them mainly for the CPU": """
        CTCLoss CTCLossV2 DrawBoundingBoxesV2 Eig IsotonicRegression MatrixLogarithm""",
}
HOST_OPS = frozenset(name for names in REASONS.values() for name in names.split())
